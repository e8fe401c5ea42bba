use natron_schemas::{
    Content, Secret,
    internal::{
        deploy::{PRIVATE_KEY_MARK, Script},
        resolve::Sites,
    },
};
use serde_json::json;

use super::*;

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let etc =
        Etc::with_profile("sudo: maybe\nuserdata_file: ops.pme\nssh_port: 70000\nscript: bootstrap-slat");
    let phrases = [
        "cloud.profiles:5: `sudo` should be True or False",
        "did you mean `ops.pem`",
        "cloud.profiles:7: `ssh_port`",
        "did you mean `bootstrap-salt`",
    ];
    assert_fails(etc.web1(json!({})), &phrases);
}

#[test]
fn values_are_read_as_people_write_them() {
    let etc = Etc::with_profile("ssh_port: '2222'\nsudo: 'False'\nminion: {id: 0123}\ngrains:");
    etc.write("cloud", "grains: {site: dub}");
    let machine = etc.web1(json!({})).unwrap();
    assert_eq!(machine.preview().grains, Some(json!({"site": "dub"})), "an empty heading erases nothing");
    let deploy = machine.deploy.unwrap();
    assert_eq!((deploy.login.port, deploy.login.sudo), (2222, Some(false)));
    assert!(deploy.minion_file.unwrap().expose().contains("id: \"0123\"\n"));
}

#[test]
fn only_the_sdb_values_in_use_are_fetched_and_secrets_stay_hidden() {
    let mut etc =
        Etc::with_profile("grains: sdb://v/grains\nsudo_password: sdb://v/sudo\nunused: sdb://v/unused");
    etc.write("cloud", "v: {driver: vault}\nsize: sdb://v/overridden\ngrains: {site: dub}");
    etc.write("cloud.providers", &PROVIDER.replace("cloud-canary", "sdb://v/key"));
    let lacking = |overrides| Vec::from_iter(etc.resolve(&[entry(overrides)], |_| ()).unwrap().lacking);
    assert_eq!(lacking(json!({})), ["sdb://v/grains", "sdb://v/sudo"]);
    assert!(lacking(json!({"deploy": false})).is_empty());

    etc.answer("sdb://v/grains", json!({"licence": "canary"}));
    etc.answer("sdb://v/sudo", json!(null));
    assert_fails(etc.web1(json!({})), &["cloud.profiles:6: cannot resolve sdb://v/sudo"]);
    etc.answer("sdb://v/sudo", json!("sesame"));
    let machine = etc.web1(json!({})).unwrap();
    assert_eq!(machine.preview().grains, Some(json!({"site": "dub", "licence": "<secret>"})));
    let deploy = machine.deploy.unwrap();
    assert_eq!(deploy.grains_file.unwrap().expose(), "site: dub\nlicence: canary\n");
    assert_eq!(deploy.redact, ["canary", "sesame"].map(Secret::new));
}

#[test]
fn an_unknown_sdb_profile_is_an_error_unless_it_may_be_the_minions() {
    assert_fails(
        Etc::with_profile("tmp_dir: sdb://nowhere/x").web1(json!({})),
        &["no sdb profile `nowhere`"],
    );
    let etc = Etc::with_profile("grains: {a: 'sdb://vualt/x'}");
    assert!(etc.web1(json!({})).is_ok());
    etc.write("master", "vault: {driver: vault}");
    assert_fails(etc.web1(json!({})), &["did you mean `vault`"]);
}

#[test]
fn a_new_master_takes_the_place_of_the_global_one_even_on_a_retry() {
    let etc = Etc::with_profile("");
    etc.write("cloud", "minion: {master: old}").write("master", "user: salt\nworker_threads: 9");
    let map = "web: [web1, {m: {make_master: True}}, {kept: {minion: {master: old, local_master: True}}}]";
    let machines = etc.resolve(&etc.map(map).unwrap(), |_| ()).unwrap().machines;
    let summary = |machine: &Machine| {
        let files = machine.files.as_ref().unwrap();
        json!([machine.preview().minion.unwrap()["master"], files.local_master, files.new_master])
    };
    let expected = [
        json!(["<address of m>", false, "m"]),
        json!(["127.0.0.1", false, null]),
        json!(["old", true, null]),
    ];
    assert_eq!(machines[0].requires, ["m".into()]);
    assert_eq!(machines[1].preview().master, Some(json!({})));
    for (machine, expected) in machines.iter().zip(expected) {
        let again = etc.resolve(&declaration(machine), |request| request.again = true).unwrap();
        assert_eq!([summary(machine), summary(&again.machines[0])], [expected.clone(), expected]);
    }
}

#[test]
fn a_subset_brings_what_it_requires_and_a_loop_is_spelt_out() {
    let etc = Etc::with_profile("");
    let map = etc.map("web: {a: {requires: b}, b: {requires: [c]}, c: , d: }").unwrap();
    let resolution = etc.resolve(&map, |request| request.only = vec!["a".into()]).unwrap();
    assert_eq!(
        resolution.machines.iter().map(|machine| machine.name.as_str()).collect::<Vec<_>>(),
        ["a", "b", "c"]
    );
    let map = etc.map("web: {a: {requires: b}, b: {requires: [c, dbb]}, c: {requires: b}, db: }").unwrap();
    assert_fails(etc.resolve(&map, |_| ()), &["b -> c -> b", "did you mean `db`"]);
    let map = etc.map("web: {a: {minion: {id: b}}, b: }").unwrap();
    assert_fails(etc.resolve(&map, |_| ()), &["would both be the minion `b`"]);
}

#[test]
fn a_custom_script_is_rendered_with_unix_line_ends() {
    let etc = Etc::with_profile("script: mine\nfile_map: {files: /opt/files}");
    etc.write(
        "cloud.deploy.d/mine.sh",
        "#!/bin/sh\r\necho {{ vm.name }} {{ vm['priv_key'] }}{{ vm.nothing }}\r\n",
    );
    etc.write("files/a", "a").write("files/deep/b", "b");
    let Resolution { mut machines, contents, .. } = etc.resolve(&[entry(json!({}))], |_| ()).unwrap();
    let deploy = machines.remove(0).deploy.unwrap();
    let Script::Custom(Content::Inline(digest)) = deploy.script else { panic!("not custom") };
    assert_eq!(*contents[&digest.0], *format!("#!/bin/sh\necho web1 {PRIVATE_KEY_MARK}\n").as_bytes());
    let paths: Vec<_> = deploy.file_map.iter().map(|upload| &upload.remote_path).collect();
    assert_eq!(paths, ["/opt/files/a", "/opt/files/deep/b"]);
}

#[test]
fn a_broken_global_file_stops_a_launch_only_if_it_describes_machines() {
    let etc = Etc::with_profile("");
    etc.write("cloud.conf.d/a.conf", "log_level: [");
    assert!(etc.web1(json!({})).is_ok());
    etc.write("cloud.conf.d/a.conf", "minion:\n\tmaster: other");
    assert_fails(etc.web1(json!({})), &["a.conf:2", "tab"]);
}

#[test]
fn sites_include_profile_regions_and_name_what_may_hide_one() {
    let etc = Etc::with_profile("location: us-west-2");
    etc.write("cloud.providers.d/other.conf", "gce: {driver: gce}")
        .write("cloud.profiles.d/wip.conf", "a: [");
    let list = |provider: Option<&str>| {
        let asked = Sites { provider: provider.map(String::from), location: None };
        crate::sites::list(&etc.config(), &asked, &etc.answers).map(|(list, _)| list)
    };
    let all = list(None).unwrap();
    assert_eq!(all.sites.iter().map(|site| &site.region).collect::<Vec<_>>(), ["us-east-1", "us-west-2"]);
    assert!(matches!(&all.unreadable[..], [lacking] if lacking.message.contains("`gce` driver")), "{all:?}");
    etc.write("cloud", "natron: {skip_providers: [gce]}");
    let all = list(None).unwrap();
    assert_eq!(all.unreadable, []);
    assert_eq!(list(Some("gce")).unwrap().unreadable.len(), 1);
    etc.write("cloud.providers.d/partner.conf", "partner: [");
    assert!(list(None).unwrap().unreadable[0].message.contains("partner.conf"));
    assert_eq!(list(Some("aws")).unwrap(), all);
    assert_fails(list(Some("partner")), &["partner.conf"]);
}
