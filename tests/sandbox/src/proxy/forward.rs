//! Passing one request on, under the proxy's rules.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
};

use axum::{
    Json, Router,
    body::{Body, Bytes, to_bytes},
    extract::{Request, State},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use http::{
    StatusCode,
    header::{AUTHORIZATION, HOST},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Action, List, Moment, Proxy, Stall, WatchEnd, Write};
use crate::{Error, Result, access::Access, host::Background};

async fn serve(listener: TcpListener, proxy: Proxy) -> io::Result<()> {
    let listener = tokio::net::TcpListener::from_std(listener)?
        .tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, Router::new().fallback(handle).with_state(proxy)).await
}

async fn handle(State(proxy): State<Proxy>, request: Request) -> Response {
    let answer = proxy.forward(request).await;
    answer.unwrap_or_else(|error| refusal(StatusCode::BAD_GATEWAY, &error.to_string()))
}

impl Proxy {
    pub(crate) fn start(access: &Access, background: &Background) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let proxy = Self(Arc::new(super::State {
            address: listener.local_addr()?,
            upstream: access.anonymous()?.try_into()?,
            credentials: Mutex::default(),
            writes: Mutex::default(),
            lists: Mutex::default(),
            rules: Mutex::default(),
            stalls: watch::Sender::default(),
            replays: Mutex::default(),
            watch_end: watch::Sender::new(WatchEnd::Cut),
        }));
        background.spawn(serve(listener, proxy.clone()));
        Ok(proxy)
    }

    async fn forward(self, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let target = head.uri.to_string();
        let (pod, path) = target[1..]
            .split_once('/')
            .ok_or_else(|| Error::failed("the path names no Pod"))?;
        head.uri = format!("/{path}").parse().map_err(Error::failed)?;
        head.headers.remove(HOST);
        if let Some(credentials) = self.0.credentials.lock().get(pod) {
            head.headers.insert(AUTHORIZATION, credentials.clone());
        }
        let body = to_bytes(body, usize::MAX).await.map_err(Error::failed)?;
        let write = Write::parse(pod, &head.method, &head.uri, &body);
        let sender = Stall::Pod(pod.to_owned());
        self.unstalled(std::slice::from_ref(&sender)).await;

        if let Some(write) = write {
            // A task of its own, because a write that has left its sender lands whether or not the sender lives.
            let landing =
                tokio::spawn(self.forward_write(write, Request::from_parts(head, body.into())));
            return landing.await.map_err(Error::failed)?;
        }
        self.forward_read(sender, Request::from_parts(head, body.into()))
            .await
    }

    async fn forward_read(
        self,
        sender: Stall,
        mut request: Request<kube::client::Body>,
    ) -> Result<Response> {
        let uri = request.uri();
        if uri
            .query()
            .is_some_and(|query| query.contains("watch=true"))
        {
            let resource = uri.path().rsplit('/').next().unwrap_or_default();
            let stalls = [sender, Stall::WatchesOf(resource.to_owned())];
            let response = self.0.upstream.send(request).await?;
            return Ok(response.map(|events| self.relay_watch(stalls, Body::new(events))));
        }
        if let Some(list) = List::parse(uri) {
            let resource = list.resource.clone();
            self.0.lists.lock().push(list);
            self.unstalled(&[Stall::ListsOf(resource.clone())]).await;
            let replay = self.0.replays.lock().get(&resource).cloned();
            if let Some(replay) = replay
                && let Some(page) = replay.page(request.uri_mut())?
            {
                return Ok(page);
            }
        }
        Ok(self.0.upstream.send(request).await?.map(Body::new))
    }

    async fn forward_write(
        self,
        write: Write,
        request: Request<kube::client::Body>,
    ) -> Result<Response> {
        if let Some(refusal) = self.intercept(Moment::Before, &write).await {
            return Ok(refusal);
        }
        self.0.writes.lock().push(write.clone());
        let response = self.0.upstream.send(request).await?.map(Body::new);
        if !response.status().is_success() {
            return Ok(response);
        }
        Ok(self
            .intercept(Moment::After, &write)
            .await
            .unwrap_or(response))
    }

    /// The answer that a rule gives in the API server's place, if any.
    async fn intercept(&self, moment: Moment, write: &Write) -> Option<Response> {
        let action = self.0.rules.lock().fire(moment, write)?;
        match action {
            Action::Fail(status) => Some(refusal(status, "the sandbox failed this write")),
            Action::Park { reached, released } => {
                reached.send(write.clone()).ok();
                let lost = released.await.is_err();
                lost.then(|| {
                    refusal(
                        StatusCode::BAD_GATEWAY,
                        "the sandbox lost this write or its reply",
                    )
                })
            }
        }
    }

    async fn unstalled(&self, causes: &[Stall]) {
        let mut stalls = self.0.stalls.subscribe();
        stalls
            .wait_for(|stalls| !causes.iter().any(|cause| stalls.contains(cause)))
            .await
            .ok();
    }

    fn relay_watch(self, stalls: [Stall; 2], events: Body) -> Body {
        let open = (
            events.into_data_stream(),
            self.0.watch_end.subscribe(),
            self,
            stalls,
        );
        Body::from_stream(stream::unfold(Some(open), |open| async {
            let (mut events, mut end, proxy, stalls) = open?;
            let next = async {
                let chunk = events.next().await;
                proxy.unstalled(&stalls).await;
                chunk
            };
            tokio::select! {
                biased;
                _ = end.changed() => Some((last_words(*end.borrow()), None)),
                chunk = next => Some((chunk?, Some((events, end, proxy, stalls)))),
            }
        }))
    }
}

fn last_words(end: WatchEnd) -> Result<Bytes, axum::Error> {
    match end {
        WatchEnd::Cut => Err(axum::Error::new("the sandbox cut this watch")),
        WatchEnd::Expired => {
            let gone = status(StatusCode::GONE, "too old resource version");
            Ok(format!("{}\n", json!({"type": "ERROR", "object": gone})).into())
        }
    }
}

fn refusal(code: StatusCode, message: &str) -> Response {
    (code, Json(status(code, message))).into_response()
}

fn status(code: StatusCode, message: &str) -> Value {
    let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message})
}
