//! A request for one page of a list, as the proxy sees it.

use http::Uri;
use url::form_urlencoded;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct List {
    /// The plural, such as `persistentvolumes`.
    pub resource: String,
    pub limit: Option<usize>,
    /// Whether it asks for a later page.
    pub continues: bool,
}

impl List {
    /// `None` unless the read is of a resource's objects in the whole cluster.
    pub(super) fn parse(uri: &Uri) -> Option<Self> {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (["api", _, resource] | ["apis", _, _, resource]) = segments.as_slice() else {
            return None;
        };
        let parameter = |wanted: &str| {
            form_urlencoded::parse(uri.query()?.as_bytes()).find(|(name, _)| name == wanted)
        };
        Some(Self {
            resource: (*resource).to_owned(),
            limit: parameter("limit").and_then(|(_, limit)| limit.parse().ok()),
            continues: parameter("continue").is_some(),
        })
    }
}
