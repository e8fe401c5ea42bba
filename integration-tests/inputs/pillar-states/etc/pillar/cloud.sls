cloud:
  providers:
    aws:
      driver: ec2
      id: testing
      key: pillar-canary
      location: us-east-1
      keyname: ops
      deploy: False
  profiles:
    web:
      provider: aws
      image: ami-0a1b2c3d4e5f60718
      size: m5.large
  maps:
    shop:
      web: [web2, web3]
