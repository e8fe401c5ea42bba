AWSTemplateFormatVersion: "2010-09-09"
Description: Natron's queue of notices for one region, and the life-cycle hooks of one Auto Scaling group.

Parameters:
  QueueName:
    Type: String
    Default: natron
    Description: Leave it empty in a further stack that only adds the hooks of another group.
  GroupName:
    Type: String
    Default: ""
    Description: The Auto Scaling group. Leave it empty for a queue alone.

Conditions:
  HasQueue: {"Fn::Not": [{"Fn::Equals": [{Ref: QueueName}, ""]}]}
  HasGroup: {"Fn::Not": [{"Fn::Equals": [{Ref: GroupName}, ""]}]}

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Condition: HasQueue
    Properties:
      QueueName: {Ref: QueueName}
      # What is older than this has come true, or the sweep finds it.
      MessageRetentionPeriod: 900
      SqsManagedSseEnabled: true

  InstanceRule:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.ec2, aws.autoscaling]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Instance-launch Lifecycle Action
          - EC2 Instance-terminate Lifecycle Action
          - EC2 Instance Launch Successful
          - EC2 Instance Terminate Successful
      Targets:
        - {Id: natron, Arn: {"Fn::GetAtt": [Queue, Arn]}}

  MaintenanceRule:
    Type: AWS::Events::Rule
    Condition: HasQueue
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - {Id: natron, Arn: {"Fn::GetAtt": [Queue, Arn]}}

  # A message can have a machine drained, so only these two rules may send one.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: HasQueue
    Properties:
      Queues: [{Ref: Queue}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: {"Fn::GetAtt": [Queue, Arn]}
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - {"Fn::GetAtt": [InstanceRule, Arn]}
                  - {"Fn::GetAtt": [MaintenanceRule, Arn]}

  # With Natron away, an instance that is not configured never goes into service.
  LaunchHook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: HasGroup
    Properties:
      AutoScalingGroupName: {Ref: GroupName}
      LifecycleHookName: natron-launch
      LifecycleTransition: autoscaling:EC2_INSTANCE_LAUNCHING
      HeartbeatTimeout: 900
      DefaultResult: ABANDON

  TerminationHook:
    Type: AWS::AutoScaling::LifecycleHook
    Condition: HasGroup
    Properties:
      AutoScalingGroupName: {Ref: GroupName}
      LifecycleHookName: natron-terminate
      LifecycleTransition: autoscaling:EC2_INSTANCE_TERMINATING
      HeartbeatTimeout: 300
      DefaultResult: CONTINUE

Outputs:
  QueueUrl:
    Condition: HasQueue
    Description: For `natron.notices`.
    Value: {Ref: Queue}
