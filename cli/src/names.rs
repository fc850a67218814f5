//! Object names as people type them. They become part of a URL, so nothing else gets through.

const LONGEST: usize = 253;

/// An empty name must be refused above all: from an unset shell variable, it would mean "all".
pub(crate) fn name(text: &str) -> Result<String, &'static str> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let valid = text.len() <= LONGEST
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || c == '-' || c == '.');
    match text {
        _ if valid => Ok(text.to_owned()),
        _ if text.contains('/') => Err("give the name alone, and its namespace with -n"),
        _ => Err("a name has lower-case letters and digits, with '-' or '.' between them"),
    }
}

pub(crate) fn claim(text: &str) -> Result<String, &'static str> {
    of_kind(text, &["pvc/", "persistentvolumeclaim/"])
}

/// A volume, by either of its names.
#[derive(Clone, Debug)]
pub(crate) enum Subject {
    Claim(String),
    PersistentVolume(String),
}

pub(crate) fn subject(text: &str) -> Result<Subject, &'static str> {
    match text.split_once('/') {
        Some(("pv" | "persistentvolume", bare)) => name(bare).map(Subject::PersistentVolume),
        _ => claim(text).map(Subject::Claim),
    }
}

pub(crate) fn vm(text: &str) -> Result<String, &'static str> {
    let long = "virtualmachine.vmoperator.vmware.com/";
    of_kind(text, &["vm/", "virtualmachine/", long])
}

pub(crate) fn group(text: &str) -> Result<String, &'static str> {
    let long = "volumegroupsnapshot.groupsnapshot.storage.k8s.io/";
    of_kind(text, &["vgs/", "volumegroupsnapshot/", long])
}

pub(crate) fn finding(text: &str) -> Result<String, &'static str> {
    of_kind(text, &["finding/", "finding.volwarden.io/"])
}

/// Also takes what `kubectl get -o name` prints.
fn of_kind(text: &str, kinds: &[&str]) -> Result<String, &'static str> {
    let bare = kinds.iter().find_map(|kind| text.strip_prefix(kind));
    name(bare.unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_of_the_right_kind_is_taken() {
        for good in ["db.1-a", "pvc/db.1-a", "persistentvolumeclaim/db.1-a"] {
            assert_eq!(claim(good).as_deref(), Ok("db.1-a"));
        }
        let long = "a".repeat(254);
        for bad in ["", "..", "pvc/", "vm/db", "shop/db", "db?x=1", "DB", &long] {
            assert!(claim(bad).is_err(), "{bad}");
        }
    }
}
