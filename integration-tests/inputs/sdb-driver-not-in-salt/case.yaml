about: Salt 3008 no longer has the sqlite3 sdb driver, which `check` must find out without fetching a value.
steps:
  - natron check
right:
  exit: fail
  says: ['has no sdb driver `sqlite3`']
