//! Names that are derived from text. They are stored, so the function must never change.

use std::fmt::Write;

use ring::digest::{SHA256, digest};

/// The first `digits` of the 64 hexadecimal ones.
pub fn sha256(text: &str, digits: usize) -> String {
    let mut hex = String::new();
    for byte in digest(&SHA256, text.as_bytes()).as_ref() {
        let _ = write!(hex, "{byte:02x}");
    }
    hex.truncate(digits);
    hex
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_start_of_the_usual_spelling() {
        assert_eq!(super::sha256("abc", 16), "ba7816bf8f01cfea");
    }
}
