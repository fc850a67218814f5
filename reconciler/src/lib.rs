//! Keeps Kubernetes and vSphere Cloud Native Storage in agreement.
