whitelist: []
blacklist:
  - distributed
