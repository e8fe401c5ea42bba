//! The only list of clouds.

use natron_cloud::Cloud;

pub static CLOUDS: &[&Cloud] = &[&natron_ec2_executor::CLOUD, &natron_digitalocean_executor::CLOUD];
