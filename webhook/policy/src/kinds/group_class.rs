//! VolumeGroupSnapshotClasses.

use volwarden_shared::markers::{DRIVER, group::IS_DEFAULT_CLASS};
use volwarden_shared::views::group::{GroupClass, GroupParameters};

use super::{Violation, annotation_field};
use crate::review::Write;
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<GroupClass>, cluster: &Cluster) -> Vec<Violation> {
    let Some(new) = write.change.after() else {
        return Vec::new();
    };
    let old = write.change.before();
    one_default(old, new, cluster)
        .into_iter()
        .chain(known_parameters(old, new))
        .collect()
}

fn one_default(old: Option<&GroupClass>, new: &GroupClass, cluster: &Cluster) -> Option<Violation> {
    let driver = new
        .default_for()
        .filter(|driver| old.and_then(GroupClass::default_for) != Some(driver))?;
    let mut defaults = cluster.classes.find(driver).into_iter();
    let other = defaults.find(|class| class.metadata.name != new.metadata.name)?;
    Some(Rule::GroupClass.broken(
        annotation_field(IS_DEFAULT_CLASS),
        format_args!(
            "class {:?} is already the default for driver {driver:?}",
            other.metadata.name
        ),
        "remove the annotation from that class first",
    ))
}

fn known_parameters(old: Option<&GroupClass>, new: &GroupClass) -> Vec<Violation> {
    if new.driver != DRIVER {
        return Vec::new();
    }
    let old = old.filter(|old| old.driver == DRIVER);
    let is_new = |(name, value): &(&String, &String)| {
        old.and_then(|old| old.parameters.get(*name)) != Some(value)
    };
    let refused = new
        .parameters
        .iter()
        .filter(is_new)
        .filter_map(|(name, value)| {
            let error = GroupParameters::default().with(name, value).err()?;
            Some(Violation {
                rule: Rule::GroupClass,
                field: format!("parameters[{}]", name.escape_debug()),
                message: error.to_string(),
                only_warns: false,
            })
        });
    refused.collect()
}
