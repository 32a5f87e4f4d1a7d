# A coordinator, and one agent beside it. docs/guides/deploy.md has the steps.
name: nightfleet

x-locked-down: &locked-down
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  coordinator:
    <<: *locked-down
    build: {context: .., target: coordinator}
    ports: ["8470:8470", "8471:8471"]
    volumes: ["coordinator:/data"]

  agent:
    <<: *locked-down
    profiles: [agent]
    build: {context: .., target: agent}
    volumes: ["agent:/data", "./records:/records:ro"]

volumes:
  coordinator:
  agent:
