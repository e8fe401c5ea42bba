//! The only list of clouds.

use natron_cloud::Cloud;
use natron_schemas::Driver;

pub static CLOUDS: &[&Cloud] =
    &[&natron_ec2_executor::CLOUD, &natron_digitalocean_executor::CLOUD, &natron_openstack_executor::CLOUD];

pub fn of(driver: Driver) -> Option<&'static Cloud> {
    CLOUDS.iter().copied().find(|cloud| cloud.driver == driver)
}
