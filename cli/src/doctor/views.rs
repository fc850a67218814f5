//! The kind of VM Operator that only the doctor reads.

use serde::Deserialize;
use volwarden_shared::{Kind, Meta, view};

/// The older kind of attachment, which the controller of BatchAttachments indexes when it starts.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct SingleAttachment {
    metadata: Meta,
}

view!(
    SingleAttachment,
    Kind {
        group: "cns.vmware.com",
        versions: &["v1alpha1"],
        name: "CnsNodeVmAttachment",
        plural: "cnsnodevmattachments"
    }
);
