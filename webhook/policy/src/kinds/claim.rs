//! PersistentVolumeClaims.

use serde_json::Value;
use volwarden_shared::Key;
use volwarden_shared::markers::claim as marker;
use volwarden_shared::views::Claim;

use super::{Violation, finalizer_kept};
use crate::caller::Caller;
use crate::cluster::HeldDisk;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<Claim>, cluster: &Cluster) -> Vec<Violation> {
    let Some(old) = write.change.before() else {
        return Vec::new();
    };
    let Some(held_disk) = cluster.held_disk_of_marked_claim(old) else {
        return Vec::new();
    };
    let Change::Update { new, .. } = &write.change else {
        return deletion(old, &held_disk, cluster).into_iter().collect();
    };
    let mut found = Vec::new();
    if bytes(&new.spec.resources.requests.storage) > bytes(&old.spec.resources.requests.storage) {
        let field = "spec.resources.requests.storage";
        found.push(held_disk.forbids(Rule::ClaimHeld, field, "it cannot grow"));
    }
    let label = old.metadata.label(marker::OWNERSHIP);
    if label.is_some()
        && label != new.metadata.label(marker::OWNERSHIP)
        && write.caller != Caller::Privileged
    {
        let field = format!("metadata.labels[{}]", marker::OWNERSHIP);
        found.push(held_disk.forbids(Rule::MarkersProtected, field, "it must stay as it is"));
    }
    found.extend(finalizer_kept(write, marker::FINALIZER, |_| {
        Some(held_disk)
    }));
    found
}

fn deletion(claim: &Claim, held_disk: &HeldDisk, cluster: &Cluster) -> Option<Violation> {
    if claim.metadata.is_terminating() {
        return None;
    }
    let vm = cluster
        .vms
        .get(&Key::new(&claim.metadata.namespace, &held_disk.vm));
    let can_be_reverted_to =
        held_disk.retained_in.is_some() && vm.is_some_and(|vm| !vm.metadata.is_terminating());
    let refusal = if can_be_reverted_to {
        "it cannot be deleted"
    } else {
        "the deletion will wait"
    };
    Some(
        held_disk
            .forbids(Rule::ClaimHeld, "metadata.name", refusal)
            .only_warning(!can_be_reverted_to),
    )
}

/// The size that a Kubernetes quantity stands for.
fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else {
        return quantity.as_f64();
    };
    let (text, base) = text
        .strip_suffix('i')
        .map_or((text, 1000_f64), |text| (text, 1024.0));
    let suffixes = [
        ('m', -1),
        ('k', 1),
        ('K', 1),
        ('M', 2),
        ('G', 3),
        ('T', 4),
        ('P', 5),
        ('E', 6),
    ];
    let split = suffixes
        .iter()
        .find_map(|(suffix, power)| Some((text.strip_suffix(*suffix)?, *power)));
    let (number, power) = split.unwrap_or((text, 0));
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sizes_compare_by_value_however_they_are_spelled() {
        for spelling in [
            json!("1536Mi"),
            json!("1.5Gi"),
            json!(1_610_612_736),
            json!("1610612736000m"),
        ] {
            assert_eq!(bytes(&spelling), Some(1_610_612_736.0), "{spelling}");
        }
        assert_eq!(bytes(&json!("2e9")), bytes(&json!("2G")));
        assert_eq!(bytes(&json!("lots")), None);
    }
}
