//! A test for each case, under its folder's name.
//!
//! `minimal-profile` is left out, so that the test of the cases that are not listed always has one.

macro_rules! cases {
    ($($case:ident)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($case)),*];
        $(
            #[tokio::test]
            async fn $case() {
                super::run(&stringify!($case).replace('_', "-")).await;
            }
        )*
    };
}

cases! {
    append_domain
    block_devices_dotted
    cli_location_beats_provider
    cli_no_deploy
    cli_script_args
    cloud_file_location
    cloud_grains_disabled
    cross_account_create
    cross_account_destroy
    del_root_vol_false
    del_root_vol_keeps_nested_type
    del_root_vol_on_destroy
    deploy_false_needs_no_key_file
    deploy_options
    drop_in_replaces_main_profile
    image_by_name
    include_globs
    map_destroy
    map_dict_empty_entry
    map_grains_merge_deeply
    map_include
    map_jinja_loop
    map_list
    map_make_master
    map_names_files
    map_old_spellings
    map_provider_override
    map_requires
    map_requires_parallel
    map_subset
    map_unknown_profile
    minion_grains_and_grains
    minion_id_override
    moved_files
    neighbour_extends_unknown
    network_interface_public_ip
    network_interfaces_created_first
    no_location_no_master
    numeric_tag
    placement_options
    precedence_map_run
    precedence_profile_run
    profile_extends_chain
    profile_extends_chain_child_first
    profile_location_beats_provider
    profile_location_destroy
    profile_make_master
    profile_names_alias_and_driver
    profile_two_names
    provider_alias_named_ec2
    provider_extends
    provider_list_style
    provider_supplies_image_and_size
    providers_inside_cloud_file
    quoted_boolean
    reject_existing_name
    reject_map_calls_salt_module
    reject_map_dependency_loop
    reject_missing_key_file
    reject_missing_size
    reject_profile_without_provider
    reject_provider_extends_bare_alias
    reject_provider_key_instead_of_driver
    reject_spot_with_tenancy
    root_login_and_iam_profile
    same_profile_in_two_files
    sdb_env_values
    securitygroup_names
    securitygroupid_string
    securitygroupname_in_two_vpcs
    spot_request
    subnetid_and_securitygroupid
    subnetname_and_securitygroupname
    subnetname_typo
    use_fqdn
    userdata_file_missing
    userdata_inline
    userdata_template_jinja
    volume_gp3_iops
    volume_without_type
    volumes_attached_after_launch
    windows_auto_password
    windows_auto_password_profile_location
    windows_winrm_fixed_password
    yaml_1_1_booleans
    yaml_broken_neighbour_file
    yaml_duplicate_key
    yaml_numbers_and_anchors
}
