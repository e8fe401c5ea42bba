clouds:
  lab:
    region_name: RegionOne
    auth:
      auth_url: http://127.0.0.1:@PORT@/v3
      username: natron
      password: natron-password
      project_name: natron
      user_domain_name: Default
      project_domain_name: Default
  lab-admin:
    region_name: RegionOne
    auth:
      auth_url: http://127.0.0.1:@PORT@/v3
      username: admin
      password: admin-password
      project_name: natron
      user_domain_name: Default
      project_domain_name: Default
