# Runs cloud-init's four stages, as its units would. The guest shares the host's network, so cloud-init is given a
# seed folder in place of a metadata address, and leaves the interfaces alone.
set -eu
export AWS_EC2_METADATA_SERVICE_ENDPOINT=$(cat /etc/cloud-endpoint)/instances/$(hostname)
export PYTHONPATH=/opt/cloud-init/usr/lib/python3/dist-packages
metadata=$AWS_EC2_METADATA_SERVICE_ENDPOINT/latest seed=/var/lib/cloud/seed/nocloud

: >/var/log/serial
ln -s /var/log/serial /dev/console
mkdir -p $seed /etc/cloud
token=$(curl -fsS -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$metadata/api/token")
curl -fsS -H "X-aws-ec2-metadata-token: $token" "$metadata/user-data" >$seed/user-data
echo "instance-id: $(hostname)" >$seed/meta-data
cat >/etc/cloud/cloud.cfg <<YAML
datasource_list: [NoCloud]
network: {config: disabled}
preserve_hostname: true
cloud_init_modules: [write_files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts_user]
system_info: {distro: debian}
YAML
[ ! -e /etc/before-cloud-init ] || . /etc/before-cloud-init
for stage in 'init --local' init 'modules --mode config' 'modules --mode final'; do
  /usr/bin/python3 /opt/cloud-init/usr/bin/cloud-init $stage
done
