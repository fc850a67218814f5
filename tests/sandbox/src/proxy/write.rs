//! A write to the API server, as the proxy sees it.

use http::{Method, Uri};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Write {
    /// The Pod that sent it.
    pub pod: String,
    /// `POST`, `PUT`, `PATCH` or `DELETE`.
    pub method: String,
    /// The plural, such as `csivolumeinfos`.
    pub resource: String,
    /// Such as `status`, or empty.
    pub subresource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
    pub body: Value,
}

impl Write {
    /// `None` for a read, a dry run and a Lease: Leases are renewed all the time, and no test means them by "a write".
    pub(super) fn parse(pod: &str, method: &Method, uri: &Uri, body: &[u8]) -> Option<Self> {
        if method.is_safe() {
            return None;
        }
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (["api", _, path @ ..] | ["apis", _, _, path @ ..]) = segments.as_slice() else {
            return None;
        };
        let (namespace, path) = match path {
            ["namespaces", namespace, path @ ..] if !path.is_empty() => (*namespace, path),
            _ => ("", path),
        };
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let is_dry_run = uri
            .query()
            .is_some_and(|query| query.contains("dryRun=All"))
            || body["dryRun"].is_array();
        let name = path.get(1).copied().or(body["metadata"]["name"].as_str());
        let write = Self {
            pod: pod.to_owned(),
            method: method.to_string(),
            resource: (*path.first()?).to_owned(),
            subresource: path.get(2).copied().unwrap_or_default().to_owned(),
            namespace: namespace.to_owned(),
            name: name.unwrap_or_default().to_owned(),
            body,
        };
        (write.resource != "leases" && !is_dry_run).then_some(write)
    }
}

/// Matches only the `n`th write, counted from 1, that `matches` accepts.
pub fn nth(n: usize, mut matches: impl FnMut(&Write) -> bool) -> impl FnMut(&Write) -> bool {
    let mut seen = 0;
    move |write| {
        matches(write) && {
            seen += 1;
            seen == n
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(method: &Method, path: &str, body: &str) -> Option<String> {
        let write = Write::parse("pod", method, &path.parse().unwrap(), body.as_bytes())?;
        Some(
            [
                write.namespace,
                write.resource,
                write.name,
                write.subresource,
            ]
            .join("|"),
        )
    }

    #[test]
    fn a_write_is_named_by_its_path_or_else_its_body() {
        let named = r#"{"metadata": {"name": "new"}}"#;
        for (method, path, body, expected) in [
            (
                Method::PATCH,
                "/apis/g/v1/namespaces/a/things/x/status?fieldManager=m",
                "{}",
                Some("a|things|x|status"),
            ),
            (
                Method::POST,
                "/api/v1/namespaces/a/configmaps",
                named,
                Some("a|configmaps|new|"),
            ),
            (
                Method::DELETE,
                "/api/v1/namespaces/a",
                "",
                Some("|namespaces|a|"),
            ),
            (Method::GET, "/api/v1/persistentvolumes/x", "", None),
            (
                Method::PUT,
                "/apis/coordination.k8s.io/v1/namespaces/a/leases/x",
                "{}",
                None,
            ),
        ] {
            assert_eq!(
                parse(&method, path, body).as_deref(),
                expected,
                "{method} {path}"
            );
        }
    }
}
