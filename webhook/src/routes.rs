//! `POST /mutate`, `POST /mutate/copy`, `POST /validate` and `POST /validate/freeze`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::State;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio_util::sync::CancellationToken;
use volwarden_policy::{Cluster, Edit, Jobs, Policy, Review, ReviewError};

use crate::answer::Answer;
use crate::metrics::{Counters, Outcome};

/// The API server takes objects of up to 3 MiB, and a review holds two.
const BODY_LIMIT: usize = 8 << 20;
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) struct Admission {
    pub policy: Policy,
    pub cluster: Cluster,
    pub jobs: Jobs,
    pub counters: Counters,
    pub draining: CancellationToken,
}

type Decide = fn(&Admission, &Review) -> Result<Answer, ReviewError>;

pub(crate) fn router(admission: Arc<Admission>) -> Router {
    let route = |decide: Decide| {
        post(
            move |State(admission): State<Arc<Admission>>, body: Body| async move {
                admission.respond(body, decide).await
            },
        )
    };
    Router::new()
        .route("/mutate", route(Admission::mutate))
        .route("/mutate/copy", route(Admission::mutate_copy))
        .route("/validate", route(Admission::validate))
        // An older replica would allow a kind that it does not know. A path that it lacks fails closed.
        .route("/validate/freeze", route(Admission::validate))
        .with_state(admission)
}

impl Admission {
    fn mutate(&self, review: &Review) -> Result<Answer, ReviewError> {
        self.mutate_in(&self.cluster, review)
    }

    /// For the hook that finds copied markers in every namespace, and so must opt no VM in.
    fn mutate_copy(&self, review: &Review) -> Result<Answer, ReviewError> {
        self.mutate_in(&self.cluster.clone().with_opted_in(BTreeSet::new()), review)
    }

    fn mutate_in(&self, cluster: &Cluster, review: &Review) -> Result<Answer, ReviewError> {
        let edits = self.policy.mutate(review, cluster, self.jobs)?;
        if self.policy.only_observes() {
            let report =
                |edit: &Edit| format!("in enforce mode, Volwarden would {} {edit}", edit.verb());
            return Ok(Answer::allowing(edits.iter().map(report).collect()));
        }
        Ok(Answer::patching(edits))
    }

    fn validate(&self, review: &Review) -> Result<Answer, ReviewError> {
        let findings = self.policy.validate(review, &self.cluster)?;
        for finding in &findings {
            self.counters.count_finding(finding);
            tracing::debug!(
                uid = review.uid(),
                verdict = finding.verdict.name(),
                "{finding}"
            );
        }
        Ok(Answer::judging(&findings))
    }

    async fn respond(&self, body: Body, decide: Decide) -> Response {
        let (outcome, mut response) = match read(body).await {
            Ok(body) => self.answer(&body, decide),
            Err(refusal) => (Outcome::Unreadable, refusal.into_response()),
        };
        self.counters.count_review(outcome);
        if self.draining.is_cancelled() {
            // The API server then dials again, and so reaches another replica before this one goes.
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn answer(&self, body: &[u8], decide: Decide) -> (Outcome, Response) {
        let review = match Review::open(body) {
            Ok(review) => review,
            Err(error) => return (Outcome::Unreadable, bad_request(error)),
        };
        let (outcome, answer) = match decide(self, &review) {
            Ok(answer) => (answer.outcome(), answer),
            Err(error @ ReviewError::Malformed { .. }) => {
                return (Outcome::Unreadable, bad_request(error));
            }
            // The API server would take an HTTP error for an outage, and admit the write.
            Err(error @ ReviewError::TooLarge { .. }) if !self.policy.only_observes() => (
                Outcome::Denied,
                Answer::refusing(StatusCode::FORBIDDEN, "Forbidden", error.to_string()),
            ),
            Err(error @ ReviewError::TooLarge { .. }) => (
                Outcome::Unreadable,
                Answer::allowing(vec![error.to_string()]),
            ),
            // The kind's schema is its owner's business, and an odd object must stay deletable.
            Err(error @ ReviewError::Unreadable { .. }) => (
                Outcome::Unreadable,
                Answer::allowing(vec![format!("Volwarden {error}; it was not checked")]),
            ),
        };
        (outcome, answer.reply_to(review.uid()))
    }
}

async fn read(mut body: Body) -> Result<Bytes, (StatusCode, &'static str)> {
    if body.size_hint().lower() <= BODY_LIMIT as u64 {
        match Limited::new(&mut body, BODY_LIMIT).collect().await {
            Ok(collected) => return Ok(collected.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {}
            Err(_) => return Err((StatusCode::BAD_REQUEST, "the body ended early\n")),
        }
    }
    // Closing on unread data would reset the connection before the client has read the refusal.
    let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(tokio::time::timeout(LINGER, discard));
    Err((
        StatusCode::PAYLOAD_TOO_LARGE,
        "a review may be at most 8 MiB\n",
    ))
}

fn bad_request(error: ReviewError) -> Response {
    let message = error.to_string();
    let code = StatusCode::BAD_REQUEST;
    match error {
        ReviewError::Malformed { uid: Some(uid), .. } => (
            code,
            Answer::refusing(code, "BadRequest", message).reply_to(&uid),
        )
            .into_response(),
        _ => (code, message + "\n").into_response(),
    }
}
