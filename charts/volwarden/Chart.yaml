apiVersion: v2
name: volwarden
description: Keeps Kubernetes and vSphere Cloud Native Storage in agreement about every volume
type: application
version: 0.1.0
appVersion: 0.1.0
# The webhook's failure policy rests on matchConditions, which are stable from 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [vsphere, cns, csi, storage, admission]
