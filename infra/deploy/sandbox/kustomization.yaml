# Lets the code verifiers' sandbox start. On each node, first copy temper-sandbox.json to /var/lib/kubelet/seccomp/ and
# load temper-sandbox.apparmor. Then: kubectl apply -k infra/deploy/sandbox
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../kubernetes]
patches:
  # The control workers too, since the plan tries the sandbox. On nodes without AppArmor, delete the second operation.
  - target: { kind: Deployment }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/securityContext/seccompProfile
        value: { type: Localhost, localhostProfile: temper-sandbox.json }
      - op: add
        path: /spec/template/spec/containers/0/securityContext/appArmorProfile
        value: { type: Localhost, localhostProfile: temper-sandbox }
