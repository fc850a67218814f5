//! A session of our own, for the calls that the product's client must not be able to make.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, COOKIE, HeaderMap, SET_COOKIE};
use reqwest::{RequestBuilder, Url};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, sleep};
use volwarden_vsphere::wire::{Element, Fragment, Xml, client_config};
use volwarden_vsphere::{
    Credentials, Endpoint, Error, Fault, FaultKind, MoRef, NotSent, Result, Unknown,
};

const REQUEST_TIMEOUT: Duration = Duration::from_mins(2);
pub const TASK_TIMEOUT: Duration = Duration::from_mins(10);

pub struct Scaffold {
    http: reqwest::Client,
    base: Url,
    credentials: Credentials,
    version: String,
    content: Option<Fragment>,
    cookie: Option<SecretString>,
}

impl Scaffold {
    pub async fn log_in(endpoint: &Endpoint, credentials: Credentials) -> Result<Self> {
        let unprepared = |error: &dyn std::error::Error| NotSent::Unprepared(error.to_string());
        let tls = client_config(&endpoint.trust).map_err(|error| unprepared(&error))?;
        let base = endpoint.address.url().map_err(|error| unprepared(&error))?;
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent(env!("CARGO_PKG_NAME"))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(10))
            .pool_idle_timeout(Duration::from_secs(20))
            .timeout(REQUEST_TIMEOUT);
        let host = &endpoint.address.host;
        if host == "localhost"
            || host
                .parse()
                .is_ok_and(|it: std::net::IpAddr| it.is_loopback())
        {
            http = http.no_proxy();
        }
        let mut scaffold = Self {
            http: http.build().map_err(|error| unprepared(&error))?,
            base,
            credentials,
            version: String::new(),
            content: None,
            cookie: None,
        };

        let versions = scaffold
            .http
            .get(scaffold.url("/sdk/vsanServiceVersions.xml"));
        let (_, versions) = exchange("RetrieveServiceContent", versions).await?;
        let offer = versions.element().require("namespace")?;
        let [name, version] = [offer.require("name")?, offer.require("version")?];
        scaffold.version = format!("{}/{}", name.text(), version.text());
        let service = MoRef::new("ServiceInstance", "ServiceInstance");
        let content = (scaffold.send("RetrieveServiceContent", &service, &Xml::new())).await?;
        scaffold.content = Some(content.element().require("returnval")?.to_fragment());
        scaffold.renew().await?;
        Ok(scaffold)
    }

    /// vCenter ends an idle session by itself, so a failure is no loss.
    pub async fn log_out(&mut self) {
        if let Ok(sessions) = self.manager("sessionManager") {
            drop(self.send("Logout", &sessions, &Xml::new()).await);
        }
    }

    /// A field of the service content, such as `taskManager`.
    pub fn manager(&self, name: &'static str) -> Result<MoRef> {
        let content = self.content.as_ref().map(Fragment::element);
        (content.and_then(|content| content.reference(name))).ok_or_else(|| absent(name))
    }

    /// Gives the method's response element.
    pub async fn call(
        &mut self,
        method: &'static str,
        this: &MoRef,
        arguments: Xml,
    ) -> Result<Fragment> {
        match self.send(method, this, &arguments).await {
            Err(error) if error.is(&FaultKind::NotAuthenticated) => {
                self.renew().await?;
                self.send(method, this, &arguments).await
            }
            result => result,
        }
    }

    /// Gives the reference that the method returns.
    pub async fn create(
        &mut self,
        method: &'static str,
        this: &MoRef,
        arguments: Xml,
    ) -> Result<MoRef> {
        let reply = self.call(method, this, arguments).await?;
        (reply.element().reference("returnval")).ok_or_else(|| absent("returnval"))
    }

    /// Runs a task to its end, and gives its `info`. A fault in a volume's result is an error too.
    pub async fn run(
        &mut self,
        method: &'static str,
        this: &MoRef,
        arguments: Xml,
    ) -> Result<Fragment> {
        let task = self.create(method, this, arguments).await?;
        let began = Instant::now();
        while began.elapsed() < TASK_TIMEOUT {
            match self.property(&task, "info").await {
                Ok(Some(info)) if has_ended(info.element()) => {
                    let fault = fault_in(info.element());
                    let fault = fault.map(|fault| Fault::from_localized(method, fault));
                    return fault.map_or(Ok(info), |fault| Err(fault.into()));
                }
                Err(Error::Refused(_)) => return Err(Unknown::TaskVanished { method }.into()),
                _ => {}
            }
            let pause = began.elapsed() / 5;
            sleep(pause.clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
        }
        let reason = format!("it was still running after {TASK_TIMEOUT:?}");
        Err(Unknown::TaskUnfinished { method, reason }.into())
    }

    /// `None` if it is unset.
    pub async fn property(&mut self, object: &MoRef, path: &str) -> Result<Option<Fragment>> {
        let arguments = Xml::new()
            .nest("specSet", filter(object, path))
            .nest("options", Xml::new());
        let collector = self.manager("propertyCollector")?;
        let reply = self.call("RetrievePropertiesEx", &collector, arguments);
        let reply = reply.await?;
        let value = at(reply.element(), &["returnval", "objects", "propSet", "val"]);
        Ok(value.map(Element::to_fragment))
    }

    pub async fn text(&mut self, object: &MoRef, path: &str) -> Result<String> {
        let value = self.property(object, path).await?;
        Ok(value.map_or_else(String::new, |it| it.element().text().to_owned()))
    }

    pub async fn reference(&mut self, object: &MoRef, path: &'static str) -> Result<MoRef> {
        let value = self.property(object, path).await?;
        (value.and_then(|it| it.element().as_reference())).ok_or_else(|| absent(path))
    }

    pub async fn references(&mut self, object: &MoRef, path: &str) -> Result<Vec<MoRef>> {
        let value = self.property(object, path).await?;
        let items = value.iter().flat_map(|it| it.element().elements());
        Ok(items.filter_map(Element::as_reference).collect())
    }

    /// Gives a page of volumes, as vCenter sent it.
    pub async fn query(&mut self, filter: Xml, selection: &[&str]) -> Result<Fragment> {
        let mut arguments = Xml::new().typed("filter", "CnsQueryFilter", filter);
        if !selection.is_empty() {
            let names = Xml::new().each(selection, |xml, name| xml.text("names", name));
            arguments = arguments.nest("selection", names);
        }
        let reply = self.call("CnsQueryVolume", &cns(), arguments).await?;
        Ok(reply.element().require("returnval")?.to_fragment())
    }

    async fn renew(&mut self) -> Result<()> {
        let arguments = Xml::new()
            .text("userName", &self.credentials.user)
            .text("password", self.credentials.password.expose_secret());
        let sessions = self.manager("sessionManager")?;
        self.cookie = None;
        // A fault's message may quote the request, and a second refusal would help to lock the account.
        self.send("Login", &sessions, &arguments)
            .await
            .map_err(|error| {
                if error.is(&FaultKind::InvalidLogin) {
                    self.content = None;
                }
                let cause = error.fault().map_or("no answer", |fault| &fault.name);
                NotSent::Unprepared(format!("Login failed with {cause}"))
            })?;
        Ok(())
    }

    async fn send(
        &mut self,
        method: &'static str,
        this: &MoRef,
        arguments: &Xml,
    ) -> Result<Fragment> {
        let cookie = self.cookie.as_ref().map_or("", ExposeSecret::expose_secret);
        let mut header = Xml::new();
        let (path, namespace, version) = if method.starts_with("Pbm") {
            let (_, session) = cookie.split_once('=').unwrap_or_default();
            let session = Xml::new().text("vcSessionCookie", session.trim_matches('"'));
            header = header.nest("soapenv:Header", session);
            ("/pbm", "urn:pbm", "urn:pbm/2.0")
        } else if method.starts_with("Cns") {
            ("/vsanHealth", "urn:vsan", self.version.as_str())
        } else {
            ("/sdk", "urn:vim25", self.version.as_str())
        };
        let envelope = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\
             <soapenv:Envelope xmlns:soapenv=\"http://schemas.xmlsoap.org/soap/envelope/\" \
             xmlns:xsd=\"http://www.w3.org/2001/XMLSchema\" xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\">\
             {}<soapenv:Body><{method} xmlns=\"{namespace}\">{}{}</{method}></soapenv:Body></soapenv:Envelope>",
            header.as_str(),
            Xml::new().reference("_this", this).as_str(),
            arguments.as_str(),
        );
        let mut post = (self.http.post(self.url(path)))
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("SOAPAction", version)
            .body(envelope);
        if !cookie.is_empty() {
            post = post.header(COOKIE, cookie);
        }

        let (headers, reply) = exchange(method, post).await?;
        if method == "Login" {
            self.cookie = session_cookie(&headers);
        }
        let body = reply.element().require("Body")?.elements().next();
        let body = body.ok_or_else(|| absent("Body"))?;
        if body.name() == "Fault" {
            return Err(Fault::from_soap(method, body).into());
        }
        match at(body, &["returnval", "objects", "missingSet", "fault"]) {
            Some(fault) => Err(Fault::from_localized(method, fault).into()),
            None => Ok(body.to_fragment()),
        }
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(path);
        url
    }
}

pub fn cns() -> MoRef {
    MoRef::new("CnsVolumeManager", "cns-volume-manager")
}

/// A `PropertyFilterSpec` for one property of one object.
pub fn filter(object: &MoRef, path: &str) -> Xml {
    let wanted = Xml::new().text("type", &object.kind).text("pathSet", path);
    Xml::new()
        .nest("propSet", wanted)
        .nest("objectSet", Xml::new().reference("obj", object))
}

/// Follows the first child of each name.
pub fn at<'a>(element: Element<'a>, path: &[&'static str]) -> Option<Element<'a>> {
    path.iter().try_fold(element, |at, name| at.child(name))
}

pub fn absent(name: &str) -> Error {
    Unknown::Unusable(format!("it has no {name}")).into()
}

fn has_ended(info: Element<'_>) -> bool {
    matches!(info.text_of("state"), Some("success" | "error"))
}

fn fault_in(info: Element<'_>) -> Option<Element<'_>> {
    info.child("error").or_else(|| {
        let mut volumes = info.child("result")?.children("volumeResults");
        volumes.find_map(|volume| volume.child("fault"))
    })
}

async fn exchange(method: &'static str, request: RequestBuilder) -> Result<(HeaderMap, Fragment)> {
    let lost = |reason: String| Error::from(Unknown::ReplyLost { method, reason });
    let response = request.send().await.map_err(|error| {
        if error.is_connect() {
            NotSent::Unprepared(error.to_string()).into()
        } else {
            lost(error.to_string())
        }
    })?;
    let (status, headers) = (response.status(), response.headers().clone());
    let text = response.text().await.map_err(|it| lost(it.to_string()))?;
    let reply = Fragment::parse(&text).map_err(|why| lost(format!("HTTP {status}, and {why}")))?;
    Ok((headers, reply))
}

fn session_cookie(headers: &HeaderMap) -> Option<SecretString> {
    let cookies = headers.get_all(SET_COOKIE).into_iter();
    let mut pairs = cookies.filter_map(|cookie| cookie.to_str().ok()?.split(';').next());
    (pairs.find(|pair| pair.starts_with("vmware_soap_session="))).map(SecretString::from)
}
