//! Creating, listing and destroying through the command line, on both clouds.

use anyhow::Result;
use natron_lab::{
    moto::Moto,
    sim::{ACCOUNT, Sim},
    stack::{SERVICES, Stack},
};
use serde_json::{Value, json};

const OTHER_ACCOUNT: &str = "210987654321";

/// One field of each machine in the result of `ls`.
pub fn column(listing: &Value, field: &str) -> Vec<Value> {
    listing["machines"].as_array().unwrap().iter().map(|machine| machine[field].clone()).collect()
}

#[tokio::test]
async fn one_host_needs_no_setting_up_and_keeps_no_process() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;

    let created = stack.run("create web web1 web2 web3 --out json").await?.ok();
    assert!(created.stderr.contains("web2: launching"), "{}", created.stderr);
    assert_eq!(created.json()["machines"]["web2"]["id"], sim.named("web2")[0].id);
    stack.local_leaves().await?;

    let listing = stack.run("ls --out json").await?.ok().json();
    assert_eq!(column(&listing, "name"), ["web1", "web2", "web3"]);
    assert_eq!(column(&listing, "status"), ["ready"; 3]);
    assert_eq!(
        stack.run("create web web1 --out json").await?.ok().json()["machines"]["web1"]["status"],
        "exists"
    );

    let job = created.json()["job"].as_str().unwrap().to_owned();
    assert_eq!(stack.run("jobs --out json").await?.ok().json()["jobs"][1]["job"], job);
    assert_eq!(stack.run(&format!("watch {job} --out json")).await?.ok().json(), created.json());
    assert!(stack.run("events --no-follow").await?.ok().stdout.contains("web3: ready"));

    stack.run("destroy web1 web2 web3").await?.fails_with(&["web3", ACCOUNT, "use -y"]);
    assert_eq!(sim.live_instances().len(), 3);
    stack.run("destroy web1 web2 web3 -y").await?.ok();
    assert!(sim.live_instances().is_empty());
    stack.run("destroy web1 -y").await?.fails_with(&["no machine is named web1"]);
    Ok(())
}

#[tokio::test]
async fn each_service_runs_alone_and_in_replicas() -> Result<()> {
    let sim = Sim::start()?;
    let mut stack = Stack::plain(&sim)?;
    stack.start_bus().await?;
    let replicas = SERVICES.iter().chain(&SERVICES).map(|service| stack.serve(std::slice::from_ref(service)));
    let _replicas = futures::future::try_join_all(replicas).await?;

    let names: Vec<_> = (0..30).map(|number| format!("web{number}")).collect();
    stack.run(&format!("create web {}", names.join(" "))).await?.ok();
    assert!(names.iter().all(|name| sim.named(name).len() == 1));
    assert_eq!(sim.instances().len(), 30);
    stack.run(&format!("destroy -y {}", names.join(" "))).await?.ok();
    assert!(sim.live_instances().is_empty());
    Ok(())
}

fn add_two_accounts(stack: &Stack) -> Result<()> {
    let own_role =
        "id: use-instance-role-credentials\nkey: use-instance-role-credentials\nlocation: us-east-1";
    stack.add_provider("aws", own_role)?;
    stack.add_provider("other", &format!("{own_role}\nrole_arn: arn:aws:iam::{OTHER_ACCOUNT}:role/natron"))
}

/// Expects `stranger` in the other account already.
async fn list_and_destroy_across_accounts(stack: &Stack) -> Result<()> {
    let listing = stack.run("ls --out json").await?.ok().json();
    assert_eq!(column(&listing, "name"), ["far1", "stranger"]);
    assert_eq!(column(&listing, "account"), [OTHER_ACCOUNT; 2]);
    assert_eq!(column(&listing, "status"), ["ready", "unmanaged"]);
    assert_eq!(
        stack.run("cloud -Q --out json").await?.ok().json()["other"]["ec2"]["far1"]["state"],
        "running"
    );

    stack.run("destroy far1 -y").await?.ok();
    let destroyed = stack.run("cloud -d stranger -y --out json").await?.ok().json();
    assert_eq!(
        destroyed["other"]["ec2"]["stranger"]["previousState"],
        json!({"code": "16", "name": "running"})
    );
    assert_eq!(stack.run("cloud -Q --out json").await?.ok().json(), json!({}));
    Ok(())
}

#[tokio::test]
async fn machines_in_another_account_are_found_by_name_alone() -> Result<()> {
    let sim = Sim::start()?;
    let stack = Stack::plain(&sim)?;
    add_two_accounts(&stack)?;
    stack.add_profile("far", "other", "")?;
    sim.add_instance((OTHER_ACCOUNT, "us-east-1"), "stranger")?;
    stack.run("create far far1").await?.ok();
    assert_eq!(sim.named("far1")[0].account, OTHER_ACCOUNT);
    list_and_destroy_across_accounts(&stack).await?;
    assert!(sim.live_instances().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_profiles_region_holds_for_every_call() -> Result<()> {
    for providers_region in ["location: us-east-2", ""] {
        let sim = Sim::start()?;
        let stack = Stack::plain(&sim)?;
        stack.add_provider("aws", providers_region)?;
        stack.add_profile("web", "aws", "location: us-west-2")?;
        stack.run("cloud -p web web1").await?.ok();
        stack.run("cloud -a reboot web1 -y").await?.ok();
        stack.run("cloud -d web1 -y").await?.ok();
        assert_eq!((sim.instances().len(), sim.live_instances().len()), (1, 0));
        let elsewhere: Vec<_> = sim.calls().into_iter().filter(|call| call.region != "us-west-2").collect();
        assert!(elsewhere.is_empty(), "{elsewhere:?}");
    }
    Ok(())
}

#[tokio::test]
async fn moto_agrees_about_accounts_and_regions() -> Result<()> {
    let moto = Moto::start().await?;
    let mut stack = Stack::new(moto.env())?;
    // moto's instance metadata is not IMDSv2.
    let metadata = Sim::start()?;
    stack.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.endpoint());
    moto.ec2("us-west-2", "CreateKeyPair", &[("KeyName", "ops")]).await?;
    let image = moto.create("us-west-2", "RegisterImage", &[("Name", "base")], "imageId").await?;
    add_two_accounts(&stack)?;
    stack.add_profile("west", "aws", &format!("location: us-west-2\nimage: {image}"))?;
    stack.run("create west web1 web2").await?.ok();
    let described = async |region| moto.ec2(region, "DescribeInstances", &[]).await.unwrap();
    assert_eq!(described("us-west-2").await.matches("<name>running</name>").count(), 2);
    assert!(!described("us-east-1").await.contains("<instanceId>"));
    stack.run("destroy -y web1 web2").await?.ok();
    assert!(!described("us-west-2").await.contains("<name>running</name>"));

    // boto3 seeds the other account, and makes the machine that Natron has not made.
    let seed = format!(
        "import boto3\n\
         c = boto3.client('sts').assume_role(RoleArn='arn:aws:iam::{OTHER_ACCOUNT}:role/seed', RoleSessionName='seed')['Credentials']\n\
         ec2 = boto3.client('ec2', aws_access_key_id=c['AccessKeyId'], aws_secret_access_key=c['SecretAccessKey'])\n\
         ec2.create_key_pair(KeyName='ops')\n\
         image = ec2.register_image(Name='base')['ImageId']\n\
         tags = [dict(ResourceType='instance', Tags=[dict(Key='Name', Value='stranger')])]\n\
         ec2.run_instances(ImageId=image, MinCount=1, MaxCount=1, TagSpecifications=tags)\n\
         print(image)"
    );
    let mut python = stack.command(natron_lab::cache::venv("tools").join("bin/python"));
    python.args(["-c", &seed]).env("AWS_DEFAULT_REGION", "us-east-1");
    python.env("AWS_ACCESS_KEY_ID", "testing").env("AWS_SECRET_ACCESS_KEY", "testing");
    let image = natron_lab::stack::Process::spawn(python, "")?.finish().await?.ok().stdout;
    stack.add_profile("far", "other", &format!("image: {}", image.trim()))?;
    stack.run("create far far1").await?.ok();
    list_and_destroy_across_accounts(&stack).await
}
