about: A map imports from the file roots and uses Python's methods, user data uses Salt's filters or Python, and `check` says so.
steps:
  - salt-cloud -y -m shop.map
  - natron check
right:
  exit: 0
  says: ['filter `md5` needs Salt', '`py` renderer needs Salt', this expression needs Salt, 0 errors]
  machines:
    oslo-01: {user_data: "echo 900150983cd24fb0d6963f7d28e17f72 oslo-01\n"}
    own: {user_data: OWN}
