//! The AdmissionReview that goes back to the API server.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer, ser::Error};
use volwarden_policy::{Edit, Finding, Verdict};

use crate::metrics::Outcome;

/// Room for an answer with a denial or a patch, so that its buffer seldom grows.
const USUAL_LENGTH: usize = 512;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Answer {
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "json_in_base64"
    )]
    patch: Vec<Edit>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    api_version: &'static str,
    kind: &'static str,
    response: Addressed<'a>,
}

#[derive(Serialize)]
struct Addressed<'a> {
    uid: &'a str,
    #[serde(flatten)]
    answer: Answer,
}

impl Answer {
    pub fn allowing(warnings: Vec<String>) -> Self {
        Self {
            allowed: true,
            warnings,
            ..Self::default()
        }
    }

    pub fn patching(patch: Vec<Edit>) -> Self {
        let patch_type = (!patch.is_empty()).then_some("JSONPatch");
        let warnings = patch
            .iter()
            .filter_map(Edit::warning)
            .map(str::to_owned)
            .collect();
        Self {
            patch_type,
            patch,
            ..Self::allowing(warnings)
        }
    }

    pub fn judging(findings: &[Finding]) -> Self {
        let with = |verdict| {
            let matching = findings.iter().filter(|finding| finding.verdict == verdict);
            matching.map(Finding::to_string).collect::<Vec<_>>()
        };
        let (denials, warnings) = (with(Verdict::Denied), with(Verdict::Warned));
        if denials.is_empty() {
            return Self::allowing(warnings);
        }
        Self {
            warnings,
            ..Self::refusing(StatusCode::FORBIDDEN, "Forbidden", denials.join("\n"))
        }
    }

    pub fn refusing(code: StatusCode, reason: &'static str, message: String) -> Self {
        Self {
            status: Some(Status {
                code: code.as_u16(),
                reason,
                message,
            }),
            ..Self::default()
        }
    }

    pub fn outcome(&self) -> Outcome {
        match (self.allowed, self.patch.is_empty()) {
            (false, _) => Outcome::Denied,
            (true, false) => Outcome::Mutated,
            (true, true) => Outcome::Allowed,
        }
    }

    pub fn reply_to(self, uid: &str) -> Response {
        let envelope = Envelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response: Addressed { uid, answer: self },
        };
        let mut body = Vec::with_capacity(USUAL_LENGTH);
        if let Err(error) = serde_json::to_writer(&mut body, &envelope) {
            return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response();
        }
        let mut response = Response::new(body.into());
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, json);
        response
    }
}

fn json_in_base64<S: Serializer>(patch: &[Edit], serializer: S) -> Result<S::Ok, S::Error> {
    let json = serde_json::to_vec(patch).map_err(S::Error::custom)?;
    serializer.serialize_str(&BASE64_STANDARD.encode(json))
}
