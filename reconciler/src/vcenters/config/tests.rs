use secrecy::ExposeSecret;
use volwarden_vsphere::ClusterFlavor;

use super::*;

const SHA1: &str = "AB:CD:EF:01:23:45:67:89:AB:CD:EF:01:23:45:67:89:AB:CD:EF:01";
const MINIMAL: &str = "[Global]\ncluster-id = \"demo\"\n[VirtualCenter \"vc.example\"]\nuser = \"csi@vsphere.local\"\npassword = \"hunter2\"\n";

fn read_all(keys: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let secret = keys
        .iter()
        .map(|(key, value)| ((*key).to_owned(), value.as_bytes().to_vec()));
    let environment = variables
        .iter()
        .map(|(name, value)| ((*name).to_owned(), (*value).to_owned()));
    Config::read(&secret.collect(), &environment.collect())
}

fn read(file: &str) -> Result<Config, ConfigError> {
    read_all(&[("csi-vsphere.conf", file)], &[])
}

/// The minimal file with more lines, the first of which is line 6.
fn with(lines: &str) -> Result<Config, ConfigError> {
    read(&format!("{MINIMAL}{lines}\n"))
}

fn password(config: &Config, server: usize) -> &str {
    config.servers[server].credentials.password.expose_secret()
}

#[test]
fn each_distributions_key_is_read() {
    for key in ["vsphere-cloud-provider.conf", "cloud.conf"] {
        assert_eq!(read_all(&[(key, MINIMAL)], &[]), read(MINIMAL), "{key}");
    }
}

#[test]
fn the_drivers_file_is_read_unchanged() {
    let config = read(&format!(
        r#"
        [Global]
        cluster-id = "prod"
        cluster-distribution = "native"
        user = "CORP\\svc"
        thumbprint = "{SHA1}"
        query-limit = 500
        cnspvcprotection-cleanup-intervalinmin = 10

        [VirtualCenter "a.example"]
        password = "one"
        port = "8443"
        datacenters = "dc1, eu/dc2"
        targetvSANFileShareClusters = "domain-c1"

        [VirtualCenter "fd00::1"]
        user = "b@vsphere.local"
        password = "two"
        ca-file = /etc/cloud/a.pem:/etc/cloud/b.pem

        [NetPermissions "A"]
        ips = "*"
        [Labels]
        topology-categories = "k8s-zone"
        [Snapshot]
        global-max-snapshots-per-block-volume = 0
        granular-max-snapshots-per-block-volume-vsan = 0x10
        "#
    ))
    .unwrap();
    let server =
        |host: &str, port, user: &str, password: &str, verification, datacenters: &[&str]| Server {
            address: Address {
                host: host.into(),
                port,
            },
            credentials: Credentials {
                user: user.into(),
                password: password.into(),
            },
            verification,
            datacenters: datacenters.iter().map(ToString::to_string).collect(),
        };
    let ca_files =
        Verification::CaFiles(vec!["/etc/cloud/a.pem".into(), "/etc/cloud/b.pem".into()]);
    let expected = [
        server(
            "a.example",
            8443,
            r"CORP\svc",
            "one",
            Verification::Thumbprint(SHA1.parse().unwrap()),
            &["dc1", "eu/dc2"],
        ),
        server("fd00::1", 443, "b@vsphere.local", "two", ca_files, &[]),
    ];
    assert_eq!(config.servers, expected);
    assert_eq!(config.warnings, [""; 0]);
    let urls = [
        "ds:///vmfs/volumes/vsan:52/",
        "ds:///vmfs/volumes/vvol:1/",
        "ds:///vmfs/volumes/5f/",
    ];
    assert_eq!(
        urls.map(|url| config.snapshot_limits.for_datastore(url)),
        [16, 3, 3]
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let variants = [
        MINIMAL.replace('\n', "\r\n"),
        format!("\u{feff}{MINIMAL}"),
        MINIMAL.trim_end().to_owned(),
        MINIMAL.replace('\n', " \t\n\n\t").replace(" = ", "="),
        MINIMAL.replace('\n', " ; a note\n# another\n"),
        MINIMAL
            .replace("Global", "GLOBAL")
            .replace("VirtualCenter", "virtualcenter")
            .replace("user", "User"),
        MINIMAL.replace("\"hunter2\"", "hun\\\nter2"),
        format!("[VirtualCenter \"vc.example\"]\npassword = old\n{MINIMAL}"),
    ];
    for file in variants {
        assert_eq!(read(&file), Ok(read(MINIMAL).unwrap()), "{file:?}");
    }
}

#[test]
fn special_characters_in_a_password_are_read_as_the_driver_reads_them() {
    let cases = [
        (r#""a\\b""#, r"a\b"),
        (r#""a\"b""#, r#"a"b"#),
        (r#"a\"b"#, r#"a"b"#),
        (r#""a#b""#, "a#b"),
        (r#""a;b""#, "a;b"),
        (r#""a=b""#, "a=b"),
        ("a=b", "a=b"),
        (r#"a"b c"d"#, "ab cd"),
        (r#"" <é&> ""#, " <é&> "),
        ("a # note", "a"),
    ];
    for (written, meant) in cases {
        let config = with(&format!("password = {written}")).unwrap();
        assert_eq!(
            (password(&config, 0), config.warnings.len()),
            (meant, 0),
            "{written}"
        );
    }
}

#[test]
fn what_is_legal_but_probably_not_meant_gives_a_warning() {
    let cases = [
        (
            "password = hunter#2",
            "line 6 of the vCenter configuration: a # or ; ends password here",
        ),
        ("password = hunter;2", "a # or ; ends password here"),
        (
            "password = 'hunter2'",
            "the quotes around password are part of its value",
        ),
        (
            "password = “hunter2”",
            "the quotes around password are part of its value",
        ),
        (
            "hunter2",
            "line 6 of the vCenter configuration: this key is not read",
        ),
        ("password =\u{a0}hunter2", "an invisible character"),
        ("user = svc", "has no domain"),
        ("insecure-flag", "is not checked"),
    ];
    for (line, expected) in cases {
        let warnings = with(line).unwrap().warnings;
        assert!(
            matches!(&warnings[..], [warning] if warning.contains(expected) && !warning.contains("hunter")),
            "{line}: {warnings:?}"
        );
    }
    assert_eq!(password(&with("password = hunter#2").unwrap(), 0), "hunter");
}

#[test]
fn an_error_gives_the_line_and_the_remedy_and_never_the_value() {
    let cases = [
        (r"password = hunter\2", "double quotes"),
        (r"password = hunter\\2", "double quotes"),
        (r"password = hunter\two", "double quotes"),
        (r#"password = "hunter\2""#, "double quotes"),
        (r#"password = "hunter\b""#, "double quotes"),
        (r#"password = hunter"2"#, "unclosed quote"),
        (r#"user = "hunter\tom""#, r"\\ is a backslash"),
        ("password: hunter2", "write `key = value`"),
        ("pass_word = hunter2", "letters, digits and hyphens"),
        ("password", "password has no value"),
        ("port = hunter2", "from 1 to 65535"),
        ("port = 0", "from 1 to 65535"),
        ("insecure-flag = hunter2", "true or false"),
        ("thumbprint = hunter2", "40 or 64 hex digits"),
        ("[VirtualCenter hunter2]", "straight quotes"),
        ("[VirtualCenter.hunter2]", "straight quotes"),
        ("[VirtualCenter]", "straight quotes"),
        (
            r#"[VirtualCenter "https://u:hunter2@vc/sdk"]"#,
            "no scheme, port or path",
        ),
        (r#"[VirtualCenter "other"]"#, "vCenter other has no user"),
    ];
    for (line, remedy) in cases {
        let message = with(line).unwrap_err().to_string();
        assert!(
            message.starts_with("line 6 ")
                && message.contains(remedy)
                && !message.contains("hunter"),
            "{line}: {message}"
        );
    }
}

#[test]
fn a_file_that_breaks_a_limit_or_names_nothing_is_refused() {
    let five_more: Vec<_> = (0..5)
        .map(|n| format!("[VirtualCenter \"vc{n}\"]"))
        .collect();
    let cases = [
        (
            with(&five_more.join("\n")),
            "line 10 of the vCenter configuration: at most 5 vCenters",
        ),
        (
            with(&format!("[Global]\ncluster-id = {}", "x".repeat(65))),
            "line 7 of the vCenter configuration: cluster-id must be at most 64 bytes",
        ),
        (
            read(&format!("user = a\n{MINIMAL}")),
            "line 1 of the vCenter configuration: this line is above the first section",
        ),
        (read(""), "no vCenter is named"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
    let latin1 = SecretData::from([(
        "csi-vsphere.conf".into(),
        b"[Global]\npassword = \xe9".to_vec(),
    )]);
    let message = Config::read(&latin1, &Environment::new())
        .unwrap_err()
        .to_string();
    assert!(
        message.starts_with("line 2 ") && message.contains("UTF-8"),
        "{message}"
    );
}

#[test]
fn a_plain_secret_needs_no_quoting() {
    let keys = [
        ("host", "vc.example\n"),
        ("username", r"CORP\tom"),
        ("password", " a\\b\"c#d;e=f\r\n"),
        ("cluster-id", "demo"),
    ];
    let config = read_all(&keys, &[]).unwrap();
    assert_eq!(
        config.servers[0].address,
        Address {
            host: "vc.example".into(),
            port: 443
        }
    );
    assert_eq!(config.servers[0].credentials.user, r"CORP\tom");
    assert_eq!(password(&config, 0), r#" a\b"c#d;e=f"#);
    assert_eq!(config.identity.id.as_deref(), Some("demo"));
}

#[test]
fn a_section_beats_the_environment_which_beats_global_which_beats_a_plain_key() {
    let file = |global: &str, section: &str| {
        format!(
            "[Global]\nuser = a@b\npassword = {global}\n[VirtualCenter \"vc\"]\npassword = {section}"
        )
    };
    let winner = |file: String, variable| {
        let config = read_all(
            &[("csi-vsphere.conf", &file), ("password", "key")],
            &[("VSPHERE_PASSWORD", variable)],
        );
        password(&config.unwrap(), 0).to_owned()
    };
    assert_eq!(winner(file("global", "section"), "variable"), "section");
    assert_eq!(winner(file("global", ""), "vari=able"), "vari=able");
    assert_eq!(winner(file("global", ""), ""), "global");
    assert_eq!(winner(file("", ""), ""), "key");
}

#[test]
fn numbered_variables_replace_a_whole_section() {
    let variables = [
        ("VSPHERE_VCENTER_1", "vc.example"),
        ("VCENTER_1_USERNAME", "x@y"),
        ("VCENTER_1_PASSWORD", "z"),
    ];
    let config = read_all(
        &[("csi-vsphere.conf", &format!("{MINIMAL}port = 8443"))],
        &variables,
    )
    .unwrap();
    assert_eq!(
        (
            config.servers.len(),
            config.servers[0].address.port,
            password(&config, 0)
        ),
        (1, 443, "z")
    );
}

#[test]
fn insecure_in_either_place_wins() {
    let config = with("insecure-flag = false\n[Global]\ninsecure-flag = \"Yes\"").unwrap();
    assert_eq!(config.servers[0].verification, Verification::Off);
}

#[test]
fn the_cluster_id_is_the_one_that_the_driver_uses() {
    let id = |file: &str, generated| {
        read(file)
            .unwrap()
            .identity
            .complete(generated, "v1.34.3")
            .map(|cluster| cluster.id)
    };
    let unnamed = MINIMAL.replace("cluster-id = \"demo\"", "");
    assert_eq!(id(MINIMAL, None).unwrap(), "demo");
    assert_eq!(id(MINIMAL, Some("demo")).unwrap(), "demo");
    assert_eq!(id(&unnamed, Some("generated")).unwrap(), "generated");
    assert!(
        id(MINIMAL, Some("other"))
            .unwrap_err()
            .to_string()
            .contains("differs")
    );
    assert!(
        id(&unnamed, None)
            .unwrap_err()
            .to_string()
            .contains("no cluster-id")
    );

    let supervisor = with("[Global]\nsupervisor-id = 42")
        .unwrap()
        .identity
        .complete(None, "v1.30.1+vmware.wcp.1")
        .unwrap();
    assert_eq!(
        (&*supervisor.id, supervisor.flavor, supervisor.distribution),
        ("vSphereSupervisorID-42", ClusterFlavor::Workload, None)
    );
}

#[test]
fn the_distribution_is_guessed_from_the_api_servers_version() {
    for (version, name) in [
        ("v1.34.3", "VanillaK8S"),
        ("v1.31.2+rke2r1", "Rancher"),
        ("v1.30.1+vmware.1", "TanzuKubernetesCluster"),
    ] {
        let cluster = read(MINIMAL)
            .unwrap()
            .identity
            .complete(None, version)
            .unwrap();
        assert_eq!(cluster.distribution.as_deref(), Some(name));
    }
}
