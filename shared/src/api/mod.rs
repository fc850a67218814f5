//! The kinds that Volwarden defines. Their CRDs are generated from these types, and only ever grow.

mod volume_info;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use volume_info::{
    CnsCall, CsiVolumeInfo, CsiVolumeInfoSpec, CsiVolumeInfoStatus, Holder, OwnershipState,
    PendingCall, RetainedBy,
};

/// Every CRD that the chart generates.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![volume_info::Definition::crd()]
}
