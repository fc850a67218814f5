//! `POST /mutate`, `POST /mutate/copy`, `POST /validate` and `POST /validate/freeze`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::header::{ALLOW, CONNECTION};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use volwarden_policy::{Cluster, Edit, Jobs, Policy, Review, ReviewError};

use crate::answer::Answer;
use crate::metrics::{Counters, Outcome};

/// The API server takes objects of up to 3 MiB, and a review holds two.
const BODY_LIMIT: usize = 8 << 20;
/// A longer review is judged on another thread, so that it holds up no ordinary one.
const LARGE: usize = 64 << 10;
/// How long the rest of a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

pub(crate) struct Admission {
    pub policy: Policy,
    pub cluster: Cluster,
    pub jobs: Jobs,
    pub counters: Counters,
    pub draining: CancellationToken,
    /// Large reviews take turns, which bounds the memory that they need.
    pub large_turn: Arc<Mutex<()>>,
}

type Decide = fn(&Admission, &Review) -> Result<Answer, ReviewError>;

fn route(path: &str) -> Option<Decide> {
    Some(match path {
        "/mutate" => Admission::mutate,
        "/mutate/copy" => Admission::mutate_copy,
        // An older replica would allow a kind that it does not know. A path that it lacks fails closed.
        "/validate" | "/validate/freeze" => Admission::validate,
        _ => return None,
    })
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

    pub async fn respond(self: Arc<Self>, request: Request) -> Response {
        let Some(decide) = route(request.uri().path()) else {
            return StatusCode::NOT_FOUND.into_response();
        };
        if request.method() != Method::POST {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
        }
        let (outcome, mut response) = match read(request.into_body()).await {
            Ok(body) if body.len() < LARGE => self.answer(&body, decide),
            Ok(body) => Arc::clone(&self).answer_aside(body, decide).await,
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

    async fn answer_aside(self: Arc<Self>, body: Bytes, decide: Decide) -> (Outcome, Response) {
        let turn = Arc::clone(&self.large_turn).lock_owned().await;
        let answering = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.answer(&body, decide)
        });
        // It is cancelled only when the process ends.
        let ending = || StatusCode::SERVICE_UNAVAILABLE.into_response();
        (answering.await).unwrap_or_else(|_| (Outcome::Unreadable, ending()))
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
