# Lets the code verifiers' sandbox start. Load the AppArmor profile on the host first:
#   sudo apparmor_parser --replace infra/deploy/sandbox/temper-sandbox.apparmor
#   docker compose -f infra/deploy/compose.yaml -f infra/deploy/sandbox/compose.yaml up --build
x-profiles: &profiles
  # The path is relative to the first file.
  security_opt: ["seccomp=./sandbox/temper-sandbox.json", "apparmor=temper-sandbox"]

services:
  control: *profiles
  compute: *profiles
