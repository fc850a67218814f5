//! One HTTP exchange, and what its failure says about the request's fate.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, COOKIE, SET_COOKIE};
use reqwest::{RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use url::{Host, Url};

use super::{Fragment, Request, Service};
use crate::error::{Error, NotSent, Result, SetupError, Unknown, one_line};
use crate::fault::Fault;
use crate::options::Address;
use crate::tls::{self, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
/// Shorter than vCenter's own, since a write sent on a connection that it is closing has an unknown outcome.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_MIB: usize = 64;
/// The policy service has versions of its own, and every vCenter since 6.0 speaks this one.
const POLICY_VERSION: &str = "urn:pbm/2.0";

/// What ties a request to a session.
#[derive(Clone)]
pub(crate) struct Headers {
    /// The API version, as a `SOAPAction`.
    pub action: String,
    pub cookie: Option<SecretString>,
}

impl Headers {
    fn session_id(&self) -> Option<&str> {
        let (_, value) = self.cookie.as_ref()?.expose_secret().split_once('=')?;
        Some(value.trim_matches('"'))
    }
}

pub(crate) struct Reply {
    /// The method's response element.
    pub body: Fragment,
    pub cookie: Option<SecretString>,
}

pub(crate) struct Transport {
    http: reqwest::Client,
    pub base: Url,
    pub host: String,
}

impl Transport {
    pub fn new(address: &Address, trust: &Trust) -> Result<Self, SetupError> {
        let base = address.url()?;
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(trust)?)
            .user_agent(concat!("volwarden/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT);
        if is_loopback(&base) {
            http = http.no_proxy();
        }
        let http = http
            .build()
            .map_err(|error| SetupError::Tls(root_cause(&error)))?;
        Ok(Self {
            http,
            base,
            host: address.host.clone(),
        })
    }

    /// The newest API version that the server speaks. It is the vSAN one, without which CNS tasks cannot be read.
    pub async fn negotiate(&self) -> Result<String> {
        const FILE: &str = "/sdk/vsanServiceVersions.xml";
        let response = self.send(FILE, self.http.get(self.url(FILE))).await?;
        let versions = read(FILE, response).await?;
        let offers = || versions.element().children("namespace");
        let offer = offers()
            .find(|offer| offer.text_of("name") == Some("urn:vsan"))
            .or_else(|| offers().next());
        let offer = offer.ok_or_else(|| versions.element().lacks("API version"))?;
        Ok(format!(
            "{}/{}",
            offer.require("name")?.text(),
            offer.require("version")?.text()
        ))
    }

    pub async fn call(&self, request: &Request, headers: &Headers) -> Result<Reply> {
        let method = request.method;
        let (action, session) = match request.service {
            Service::Policy => (POLICY_VERSION, headers.session_id()),
            Service::Vim | Service::InternalVim | Service::Cns => (&*headers.action, None),
        };
        let mut post = self
            .http
            .post(self.url(request.service.path()))
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("SOAPAction", action)
            .body(request.envelope(session)?);
        if let Some(cookie) = &headers.cookie {
            post = post.header(COOKIE, cookie.expose_secret());
        }
        let response = self.send(method, post).await?;
        let cookie = session_cookie(&response);
        let envelope = read(method, response).await?;
        match envelope
            .element()
            .child("Body")
            .and_then(|body| body.elements().next())
        {
            Some(body) if body.name() == "Fault" => Err(Fault::from_soap(method, body).into()),
            Some(body) if body.name().strip_suffix("Response") == Some(method) => Ok(Reply {
                body: body.to_fragment(),
                cookie,
            }),
            _ => Err(lost(method, "something else came in its place")),
        }
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(path);
        url
    }

    async fn send(&self, method: &'static str, request: RequestBuilder) -> Result<Response> {
        request.send().await.map_err(|error| {
            let host = self.host.clone();
            if let Some(tls::Rejection { reason, presented }) = tls::rejection(&error) {
                NotSent::Untrusted {
                    host,
                    reason,
                    presented,
                }
                .into()
            } else if error.is_connect() || error.is_builder() {
                NotSent::Unreachable {
                    host,
                    reason: root_cause(&error),
                }
                .into()
            } else {
                lost(method, root_cause(&error))
            }
        })
    }
}

async fn read(method: &'static str, mut response: Response) -> Result<Fragment> {
    // A proxy's 502 or 503 does not say whether vCenter had begun the work.
    let status = response.status();
    if !matches!(status, StatusCode::OK | StatusCode::INTERNAL_SERVER_ERROR) {
        return Err(lost(method, format!("HTTP {status}")));
    }
    let announced = response
        .content_length()
        .and_then(|length| usize::try_from(length).ok());
    let mut bytes = Vec::with_capacity(announced.unwrap_or_default().min(MAX_REPLY_MIB << 20));
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| lost(method, root_cause(&error)))?
    {
        if bytes.len() + chunk.len() > MAX_REPLY_MIB << 20 {
            return Err(lost(
                method,
                format!("it is larger than {MAX_REPLY_MIB} MiB"),
            ));
        }
        bytes.extend_from_slice(&chunk);
    }
    Fragment::parse(&String::from_utf8_lossy(&bytes))
        .map_err(|why| lost(method, format!("HTTP {status}, and {why}")))
}

fn session_cookie(response: &Response) -> Option<SecretString> {
    let cookies = response.headers().get_all(SET_COOKIE).into_iter();
    let mut pairs = cookies.filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
    pairs
        .find(|pair| pair.starts_with("vmware_soap_session="))
        .map(SecretString::from)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

fn lost(method: &'static str, reason: impl Into<String>) -> Error {
    Unknown::ReplyLost {
        method,
        reason: reason.into(),
    }
    .into()
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error
        .source()
        .map_or_else(|| one_line(&error.to_string()), root_cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_past_the_size_limit_is_refused_unparsed() {
        let response = http::Response::new(vec![0; (MAX_REPLY_MIB << 20) + 1]);
        let error = read("M", response.into()).await.err();
        assert_eq!(error, Some(lost("M", "it is larger than 64 MiB")));
    }
}
