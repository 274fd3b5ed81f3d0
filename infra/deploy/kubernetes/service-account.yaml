# Bind it to a cloud role that may use the bucket, or put AWS keys in the secret temper.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: temper
automountServiceAccountToken: false
