//! Made-up objects at the head of a list, for sizes that etcd on one machine cannot hold.

use axum::response::{IntoResponse, Response};
use http::{Uri, header::CONTENT_TYPE};
use serde_json::json;
use url::form_urlencoded;

use crate::{Error, Result};

const TOKEN_PREFIX: &str = "replay-";
const DEFAULT_PAGE: usize = 500;

pub(super) struct Replay {
    pub count: usize,
    /// The JSON of the object at an index.
    pub object: Box<dyn Fn(usize) -> String + Send + Sync>,
}

impl Replay {
    /// The next made-up page. After the last there is none, and `uri` then asks for the real list from its start.
    pub fn page(&self, uri: &mut Uri) -> Result<Option<Response>> {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let (tokens, others): (Vec<_>, Vec<_>) =
            query.into_owned().partition(|(name, _)| name == "continue");
        let start = match tokens
            .first()
            .map(|(_, token)| token.strip_prefix(TOKEN_PREFIX))
        {
            None => 0,
            Some(Some(index)) => index.parse().map_err(Error::failed)?,
            Some(None) => return Ok(None),
        };
        if start >= self.count {
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(others)
                .finish();
            *uri = format!("{}?{query}", uri.path())
                .parse()
                .map_err(Error::failed)?;
            return Ok(None);
        }

        let limit = others
            .iter()
            .find(|(name, _)| name == "limit")
            .and_then(|(_, limit)| limit.parse().ok());
        let end = self.count.min(start + limit.unwrap_or(DEFAULT_PAGE));
        let items = (start..end).map(&self.object).collect::<Vec<_>>().join(",");
        let metadata = json!({"resourceVersion": "1", "continue": format!("{TOKEN_PREFIX}{end}")});
        // With no kind, every client takes it for the list that it asked for.
        let list = format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#);
        Ok(Some(
            ([(CONTENT_TYPE, "application/json")], list).into_response(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;
    use serde_json::Value;

    use super::*;

    #[tokio::test]
    async fn the_made_up_pages_lead_to_the_real_list() {
        let replay = Replay {
            count: 3,
            object: Box::new(|index| index.to_string()),
        };
        let mut uri = Uri::from_static("/api/v1/pods?limit=2");
        let mut pages = Vec::new();
        while let Some(page) = replay.page(&mut uri).unwrap() {
            let page: Value =
                serde_json::from_slice(&to_bytes(page.into_body(), 1024).await.unwrap()).unwrap();
            let token = page["metadata"]["continue"].as_str().unwrap();
            uri = format!("/api/v1/pods?limit=2&continue={token}")
                .parse()
                .unwrap();
            pages.push(page["items"].clone());
        }
        assert_eq!(pages, [json!([0, 1]), json!([2])]);
        assert_eq!(uri, "/api/v1/pods?limit=2");
    }
}
