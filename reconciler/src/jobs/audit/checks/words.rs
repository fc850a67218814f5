//! What several checks say in the same way.

use std::borrow::Cow;

use itertools::Itertools;

pub const IN_FLUX: &str = "it changed during the pass";
pub const CUT_OFF: &str = "its datastore cannot be reached";
pub const UNREAD: &str = "its disk was not read in this pass";
pub const NODE_UNREAD: &str = "a node's VM could not be read";
pub const CNS_UNREAD: &str = "CNS could not be read";

/// A word of a command. Names from vCenter may have any character, and no quoting makes a control character safe to paste.
pub fn word(text: &str) -> Cow<'_, str> {
    let quoted = shlex::try_quote(text).ok();
    let quoted = quoted.filter(|_| !text.contains(char::is_control));
    quoted.unwrap_or(Cow::Borrowed("NAME"))
}

/// The first few, and how many more.
pub fn some(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const MOST: usize = 5;
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
