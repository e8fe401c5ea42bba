//! The CloudFormation template and Natron's calls, against tools that we did not write.

use std::process::Command;

use anyhow::{Result, ensure};
use natron_lab::{
    cache::venv,
    moto::Moto,
    sim::Sim,
    stack::{Stack, eventually},
};

use super::{await_members, notices::interruptions, settings};

const TEMPLATE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/cloudformation/notices.yaml");

pub fn boto(moto: &Moto, script: &str) -> Result<String> {
    let prelude = "import boto3, json, sys\n\
        aws = lambda name: boto3.client(name, 'us-east-1', endpoint_url=sys.argv[1], aws_access_key_id='a', aws_secret_access_key='b')\n\
        ec2, scaling, sqs = map(aws, ['ec2', 'autoscaling', 'sqs'])\n";
    let python = venv("tools").join("bin/python");
    let ran = Command::new(python)
        .args(["-c", &format!("{prelude}{script}"), &moto.endpoint(), TEMPLATE])
        .output()?;
    ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?.trim().into())
}

#[test]
fn cfn_lint_passes_the_template() -> Result<()> {
    let ran = Command::new(venv("tools").join("bin/cfn-lint")).arg(TEMPLATE).output()?;
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
    Ok(())
}

#[tokio::test]
async fn a_group_and_the_templates_queue_work_on_moto() -> Result<()> {
    let moto = Moto::start().await?;
    let queue = boto(
        &moto,
        "image = ec2.register_image(Name='base')['ImageId']\n\
         ec2.create_launch_template(LaunchTemplateName='web', LaunchTemplateData={'ImageId': image, 'InstanceType': 't3.small'})\n\
         scaling.create_auto_scaling_group(AutoScalingGroupName='shop-web', MinSize=0, MaxSize=9, DesiredCapacity=2,\n\
             AvailabilityZones=['us-east-1a'], LaunchTemplate={'LaunchTemplateName': 'web', 'Version': '1'})\n\
         given = {'QueueName': 'natron', 'GroupName': 'shop-web'}\n\
         aws('cloudformation').create_stack(StackName='natron', TemplateBody=open(sys.argv[2]).read(),\n\
             Parameters=[{'ParameterKey': key, 'ParameterValue': value} for key, value in given.items()])\n\
         print(sqs.get_queue_url(QueueName='natron')['QueueUrl'])",
    )?;
    let members = || {
        let script = "for it in scaling.describe_auto_scaling_instances()['AutoScalingInstances']: print(it['InstanceId'])";
        anyhow::Ok(Vec::from_iter(boto(&moto, script)?.lines().map(String::from)))
    };
    // Each service has a variable of its own, as in every AWS tool.
    let unused = Sim::start()?;
    let mut stack = Stack::new(unused.env())?;
    for service in ["EC2", "STS", "SQS", "AUTO_SCALING"] {
        stack.set_env(&format!("AWS_ENDPOINT_URL_{service}"), moto.endpoint());
    }
    stack.write("cloud.providers", "aws: {driver: ec2, id: testing, key: testing, location: us-east-1}")?;
    stack.write("cloud.profiles", "web: {provider: aws, deploy: False}")?;
    stack.write("cloud", &settings(6, "", Some(&queue)))?;
    stack.start_bus().await?;
    let _services = stack.up().await?;
    let ids = members()?;
    assert_eq!(ids.len(), 2);
    await_members(&stack, &ids).await?;
    assert!(stack.run("doctor").await?.stdout.contains("2 members"));

    // The template's own rule carries it to the queue.
    let event = format!(
        "aws('events').put_events(Entries=[{{'Source': 'aws.ec2', 'DetailType': 'EC2 Instance Rebalance Recommendation', \
         'Detail': json.dumps({{'instance-id': '{}'}})}}])",
        ids[0]
    );
    boto(&moto, &event)?;
    assert_eq!(interruptions(&stack, 1).await?[0]["machine"], format!("web-{}", ids[0]));
    let held = format!(
        "print(sum(int(n) for key, n in sqs.get_queue_attributes(QueueUrl='{queue}', AttributeNames=['All'])['Attributes'].items() if key.startswith('Approx')))"
    );
    eventually("an empty queue", async || boto(&moto, &held).ok().filter(|count| count == "0")).await?;

    boto(&moto, "scaling.set_desired_capacity(AutoScalingGroupName='shop-web', DesiredCapacity=1)")?;
    await_members(&stack, &members()?).await?;
    assert!(unused.calls().is_empty());
    Ok(())
}
