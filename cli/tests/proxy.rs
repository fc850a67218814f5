//! The plugin behind a proxy. Only its first bytes matter, so nothing answers it.
#![cfg(test)]

use std::process::Stdio;

use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpListener, process::Command};

/// Who was called, and the first byte that they got. `{}` stands for the proxy's address.
async fn first_call(proxy_url: &str, environment: &[(&str, &str)]) -> (&'static str, u8) {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let fill = |text: &str| text.replace("{}", &proxy.local_addr().unwrap().to_string());
    let cluster = json!({
        "server": format!("https://{}", server.local_addr().unwrap()),
        "insecure-skip-tls-verify": true,
        "proxy-url": fill(proxy_url),
    });
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
    });
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_kubectl-volwarden"))
        .args(["status", "--kubeconfig"])
        .arg(kubeconfig.path())
        .env_clear()
        .envs(environment.iter().map(|(name, value)| (name, fill(value))))
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (who, call) = tokio::select! {
        call = server.accept() => ("server", call),
        call = proxy.accept() => ("proxy", call),
        status = plugin.wait() => panic!("it called nobody: {status:?}"),
    };
    (who, call.unwrap().0.read_u8().await.unwrap())
}

#[tokio::test]
async fn a_proxy_is_used_unless_the_server_is_exempt() {
    const SOCKS5: u8 = 5;
    const TLS_HANDSHAKE: u8 = 22;
    let from_environment = ("HTTPS_PROXY", "http://{}");
    assert_eq!(first_call("http://{}", &[]).await, ("proxy", b'C'));
    assert_eq!(first_call("socks5://{}", &[]).await, ("proxy", SOCKS5));
    assert_eq!(first_call("", &[from_environment]).await, ("proxy", b'C'));
    assert_eq!(
        first_call("", &[from_environment, ("NO_PROXY", "127.0.0.1")]).await,
        ("server", TLS_HANDSHAKE)
    );
}
