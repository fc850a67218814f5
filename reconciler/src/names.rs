//! The names of objects that stand for something in vCenter.

use itertools::Itertools;

/// A name that the API server accepts, for an object that stands for a volume id, a host or a datastore.
pub fn object_name(text: &str) -> String {
    const LONGEST: usize = 253;
    let label = |label: &str| {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric());
        words.filter(|word| !word.is_empty()).join("-")
    };
    let mut labels = text.split('.').map(label).filter(|label| !label.is_empty());
    let mut name = labels.join(".").to_ascii_lowercase();
    name.truncate(LONGEST);
    name.trim_end_matches(['.', '-']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_hosts_become_legal_names() {
        for (text, name) in [
            ("53bf6fb7-fe9f", "53bf6fb7-fe9f"),
            ("file:53BF", "file-53bf"),
            ("VC.example.com.", "vc.example.com"),
            ("[fd00::1]", "fd00-1"),
            ("../a b", "a-b"),
        ] {
            assert_eq!(object_name(text), name);
        }
    }
}
