//! Whether Velero can back up a group beside this cluster's snapshot controller.
//!
//! Velero knows a group's members by the exact `apiVersion` of their owner, and the controller writes
//! its own there. So serving both versions is not enough. Releases are read from the images' tags.

use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use kube::{Api, Client, api::ListParams};
use volwarden_shared::{
    View,
    views::group::{GroupContentCrd, GroupSnapshot},
};

use super::finding::{Check, Finding, Severity::Warning};

const VELERO: Check = Check("velero");
const PAIRS: &str = "run Velero 1.17.0 to 1.18.0 with snapshot-controller 8.2 or 8.3, or Velero 1.18.1 with 8.4 or 8.5, and that controller's CRDs";

/// The images of every Deployment that is scaled up.
pub(super) async fn images(client: &Client) -> kube::Result<Vec<String>> {
    let deployments = Api::<Deployment>::all(client.clone());
    let deployments = deployments.list(&ListParams::default()).await?;
    let specs = deployments.into_iter().filter_map(|it| it.spec);
    let running = specs.filter(|spec| spec.replicas != Some(0));
    let containers = running.flat_map(|spec| spec.template.spec.unwrap_or_default().containers);
    Ok(containers.filter_map(|container| container.image).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Release(u32, u32, u32);

impl Release {
    /// Reads a tag such as `v1.18.0`, `8.2.1-debian-12` or `v8.4.0_vmware.1`.
    fn of(tag: &str) -> Option<Self> {
        let numbers = tag.trim_start_matches('v').split(['-', '_', '+']).next()?;
        let mut numbers = numbers.split('.').map(str::parse);
        let mut next = || numbers.next()?.ok();
        Some(Self(next()?, next()?, next()?))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

/// Each image of the program, once, with its release if its tag gives one. Mirrors prefix the name.
fn releases<'a>(images: &'a [String], program: &str) -> Vec<(&'a str, Option<Release>)> {
    let of_program = |image: &'a String| {
        let last = image.split('@').next()?.rsplit('/').next()?;
        let (name, tag) = last.split_once(':').unwrap_or((last, ""));
        let prefix = name.strip_suffix(program)?;
        (prefix.is_empty() || prefix.ends_with('-')).then(|| (image.as_str(), Release::of(tag)))
    };
    let mut found: Vec<_> = images.iter().filter_map(of_program).collect();
    found.sort_unstable();
    found.dedup();
    found
}

/// The version of the group API that the snapshot controller speaks, if it is one known release.
fn controller(images: &[String]) -> Option<(Release, &'static str)> {
    let [(_, Some(release))] = releases(images, "snapshot-controller")[..] else {
        return None;
    };
    let version = match release {
        Release(..=7, ..) | Release(8, ..=1, _) => "v1alpha1",
        Release(8, 2 | 3, _) => "v1beta1",
        Release(8, 4 | 5, _) => "v1beta2",
        Release(8, ..) => "v1",
        _ => return None,
    };
    Some((release, version))
}

/// Nothing, in a cluster with no Velero.
pub(super) fn diagnose(images: &[String], crd: &GroupContentCrd) -> Vec<Finding> {
    let served: Vec<_> = crd.served_versions().collect();
    let of_one = |(image, release): (&str, Option<Release>)| {
        let Some(release) = release else {
            return VELERO.skipped(format!("its image {image:?} names no release"));
        };
        let speaks = match release {
            Release(0, ..) | Release(1, ..=16, _) => {
                return VELERO.skipped(format!("Velero {release} takes no group snapshots"));
            }
            Release(1, 17, _) | Release(1, 18, 0) => "v1beta1",
            Release(1, 18, 1) => "v1beta2",
            _ => return VELERO.skipped(format!(
                "Velero {release} is newer than this plugin knows; check that it speaks the snapshot controller's version of the group API"
            )),
        };
        let velero = format!("Velero {release} speaks {speaks} of the group API");
        compare(&velero, speaks, controller(images), &served)
    };
    releases(images, "velero").into_iter().map(of_one).collect()
}

fn compare(
    velero: &str,
    speaks: &str,
    controller: Option<(Release, &str)>,
    served: &[&str],
) -> Finding {
    let mut versions = GroupSnapshot::KIND.versions.iter();
    let newest = versions.find(|version| served.contains(version));
    let warn = |but: String| VELERO.found(Warning, format!("{velero}, but {but}"), PAIRS);
    let unread = "no Deployment gives the snapshot controller's release";
    match (controller, newest) {
        _ if !served.contains(&speaks) => {
            warn("the CRDs do not serve that, so its backups of groups fail".to_owned())
        }
        (Some((release, version)), _) if version == speaks => {
            VELERO.ok(format!("{velero}, as does snapshot-controller {release}"))
        }
        (Some((release, version)), _) => warn(format!(
            "snapshot-controller {release} speaks {version}, so its backups of groups time out"
        )),
        (None, Some(newest)) if *newest != speaks => warn(format!(
            "the CRDs are those of a controller that speaks {newest}; {unread}, and if it matches them, backups of groups time out"
        )),
        (None, _) => VELERO.skipped(format!("{velero}, the newest that is served; {unread}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Severity::{self, Ok, Skipped};

    const ALL: &[&str] = &["v1beta1", "v1beta2", "v1"];

    fn findings(images: &[&str], served: &[&str]) -> Vec<Finding> {
        let versions: Vec<_> = served
            .iter()
            .map(|name| json!({"name": name, "served": true}))
            .collect();
        let crd = serde_json::from_value(json!({"spec": {"versions": versions}})).unwrap();
        let images: Vec<_> = images.iter().map(ToString::to_string).collect();
        diagnose(&images, &crd)
    }

    fn verdict(velero: &str, controller: &str, served: &[&str]) -> (Severity, String) {
        let velero = format!("mirror.example:5000/velero/velero{velero}");
        let controller =
            format!("mirror.example/mirrored-sig-storage-snapshot-controller{controller}");
        let [finding] = &findings(&[&velero, &controller, &controller], served)[..] else {
            panic!("{velero} should have one finding");
        };
        (finding.severity, finding.message.clone())
    }

    #[test]
    fn it_says_nothing_without_velero() {
        let others = [
            "velero/velero-plugin-for-aws:v1.13.0",
            "velero/ui:v1.18.0",
            "snapshot-controller:v8.6.0",
        ];
        assert!(findings(&others, ALL).is_empty());
    }

    #[test]
    fn the_two_must_speak_one_version_whatever_is_served() {
        for (velero, controller, expected) in [
            (":v1.17.0", ":v8.2.0", Ok),
            (":v1.18.0", ":v8.3.0_vmware.1", Ok),
            (":1.18.1-debian-12", ":v8.4.0@sha256:00", Ok),
            (":v1.18.1", ":v8.5.0", Ok),
            (":v1.17.2", ":v8.1.1", Warning),
            (":v1.18.0", ":v8.4.0", Warning),
            (":v1.18.1", ":v8.3.0", Warning),
            (":v1.18.1", ":v8.6.0", Warning),
        ] {
            let (severity, message) = verdict(velero, controller, ALL);
            assert_eq!(severity, expected, "{message}");
        }
    }

    #[test]
    fn a_version_that_is_not_served_fails_with_any_controller() {
        let (severity, message) = verdict(":v1.18.1", ":v8.4.0", &["v1beta1"]);
        assert_eq!(severity, Warning);
        assert!(message.contains("do not serve"), "{message}");
    }

    #[test]
    fn what_cannot_be_read_is_not_claimed() {
        for velero in [
            "",
            ":latest",
            ":v1.18",
            "@sha256:00",
            ":v1.19.0",
            ":v1.16.2",
        ] {
            assert_eq!(verdict(velero, ":v8.6.0", ALL).0, Skipped, "{velero}");
        }
        assert_eq!(verdict(":v1.18.0", "@sha256:00", &["v1beta1"]).0, Skipped);
        let (severity, message) = verdict(":v1.18.1", "@sha256:00", ALL);
        assert_eq!(severity, Warning);
        assert!(message.contains("if it matches them"), "{message}");
    }
}
