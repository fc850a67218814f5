use secrecy::ExposeSecret;
use volwarden_vsphere::{ClusterFlavor, ContainerCluster};

use super::*;

const SHA1: &str = "AB:CD:EF:01:23:45:67:89:AB:CD:EF:01:23:45:67:89:AB:CD:EF:01";
const MINIMAL: &str = "[Global]\ncluster-id = \"demo\"\n[VirtualCenter \"vc.example\"]\nuser = \"csi@vsphere.local\"\npassword = \"hunter2\"\n";

fn read_all(keys: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
    let secret = keys.iter().map(|&(key, it)| (key.into(), it.into()));
    let environment = variables.iter().map(|&(name, it)| (name.into(), it.into()));
    Config::read(&secret.collect(), &environment.collect())
}

fn read(file: &str) -> Result<Config, ConfigError> {
    read_all(&[("csi-vsphere.conf", file)], &[])
}

/// The minimal file with more lines, the first of which is line 6.
fn with(lines: &str) -> Result<Config, ConfigError> {
    read(&format!("{MINIMAL}{lines}\n"))
}

/// The host, port, user and password.
fn login(server: &Server) -> (&str, u16, &str, &str) {
    let (Address { host, port }, credentials) = (&server.address, &server.credentials);
    let password = credentials.password.expose_secret();
    (host, *port, &credentials.user, password)
}

fn password(config: &Config) -> &str {
    login(&config.servers[0]).3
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
    let [first, second] = &config.servers[..] else {
        panic!("{config:?}")
    };
    assert_eq!(login(first), ("a.example", 8443, r"CORP\svc", "one"));
    let thumbprint = Verification::Thumbprint(SHA1.parse().unwrap());
    assert_eq!(first.verification, thumbprint);
    assert_eq!(first.datacenters, ["dc1", "eu/dc2"]);
    assert_eq!(login(second), ("fd00::1", 443, "b@vsphere.local", "two"));
    let ca_files = vec!["/etc/cloud/a.pem".into(), "/etc/cloud/b.pem".into()];
    assert_eq!(second.verification, Verification::CaFiles(ca_files));
    assert_eq!(second.datacenters, [""; 0]);
    assert_eq!(config.warnings, [""; 0]);
    let urls = ["vsan:52", "vvol:1", "5f"].map(|it| format!("ds:///vmfs/volumes/{it}/"));
    let limits = urls.map(|url| config.snapshot_limits.for_datastore(&url));
    assert_eq!(limits, [16, 3, 3]);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    #[rustfmt::skip]
    let variants = [
        MINIMAL.replace('\n', "\r\n"),
        format!("\u{feff}{MINIMAL}"),
        MINIMAL.trim_end().to_owned(),
        MINIMAL.replace('\n', " \t\n\n\t").replace(" = ", "="),
        MINIMAL.replace('\n', " ; a note\n# another\n"),
        MINIMAL.replace("Global", "GLOBAL").replace("VirtualCenter", "virtualcenter").replace("user", "User"),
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
        assert_eq!(password(&config), meant, "{written}");
        assert_eq!(config.warnings, [""; 0], "{written}");
    }
}

#[test]
fn what_is_legal_but_probably_not_meant_gives_a_warning() {
    #[rustfmt::skip]
    let cases = [
        ("password = hunter#2", "line 6 of the vCenter configuration: a # or ; ends password here"),
        ("password = hunter;2", "a # or ; ends password here"),
        ("password = 'hunter2'", "the quotes around password are part of its value"),
        ("password = “hunter2”", "the quotes around password are part of its value"),
        ("hunter2", "line 6 of the vCenter configuration: this key is not read"),
        ("password =\u{a0}hunter2", "an invisible character"),
        ("user = svc", "has no domain"),
        ("insecure-flag", "is not checked"),
    ];
    for (line, expected) in cases {
        let warnings = with(line).unwrap().warnings;
        let is_right = |it: &str| it.contains(expected) && !it.contains("hunter");
        assert!(matches!(&warnings[..], [it] if is_right(it)), "{line}");
    }
    assert_eq!(password(&with("password = hunter#2").unwrap()), "hunter");
}

#[test]
fn an_error_gives_the_line_and_the_remedy_and_never_the_value() {
    #[rustfmt::skip]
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
        (r#"[VirtualCenter "https://u:hunter2@vc/sdk"]"#, "no scheme, port or path"),
        (r#"[VirtualCenter "other"]"#, "vCenter other has no user"),
    ];
    for (line, remedy) in cases {
        let message = with(line).unwrap_err().to_string();
        let is_helpful = message.starts_with("line 6 ") && message.contains(remedy);
        assert!(is_helpful, "{line}: {message}");
        assert!(!message.contains("hunter"), "{line}: {message}");
    }
}

#[test]
fn a_file_that_breaks_a_limit_or_names_nothing_is_refused() {
    let five_more = (0..5)
        .map(|n| format!("[VirtualCenter \"vc{n}\"]"))
        .join("\n");
    let latin1 = [(FILE_KEYS[0].into(), b"[Global]\npassword = \xe9".into())];
    #[rustfmt::skip]
    let cases = [
        (with(&five_more), "line 10 of the vCenter configuration: at most 5 vCenters"),
        (with(&format!("[Global]\ncluster-id = {}", "x".repeat(65))), "line 7 of the vCenter configuration: cluster-id must be at most 64 bytes"),
        (read(&format!("user = a\n{MINIMAL}")), "line 1 of the vCenter configuration: this line is above the first section"),
        (read(""), "no vCenter is named"),
        (Config::read(&latin1.into(), &Environment::new()), "line 2 of the vCenter configuration: this is not UTF-8"),
    ];
    for (result, expected) in cases {
        let message = result.unwrap_err().to_string();
        assert!(message.starts_with(expected), "{message}");
    }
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
    let expected = ("vc.example", 443, r"CORP\tom", r#" a\b"c#d;e=f"#);
    assert_eq!(login(&config.servers[0]), expected);
    assert_eq!(config.identity.id.as_deref(), Some("demo"));
}

#[test]
fn a_section_beats_the_environment_which_beats_global_which_beats_a_plain_key() {
    for (section, variable, global, winner) in [
        ("section", "variable", "global", "section"),
        ("", "vari=able", "global", "vari=able"),
        ("", "", "global", "global"),
        ("", "", "", "key"),
    ] {
        let global = format!("[Global]\nuser = a@b\npassword = {global}");
        let file = format!("{global}\n[VirtualCenter \"vc\"]\npassword = {section}");
        let keys = [("csi-vsphere.conf", file.as_str()), ("password", "key")];
        let config = read_all(&keys, &[("VSPHERE_PASSWORD", variable)]);
        assert_eq!(password(&config.unwrap()), winner);
    }
}

#[test]
fn numbered_variables_replace_a_whole_section() {
    let variables = [
        ("VSPHERE_VCENTER_1", "vc.example"),
        ("VCENTER_1_USERNAME", "x@y"),
        ("VCENTER_1_PASSWORD", "z"),
    ];
    let file = format!("{MINIMAL}port = 8443");
    let config = read_all(&[("csi-vsphere.conf", &file)], &variables).unwrap();
    let logins: Vec<_> = config.servers.iter().map(login).collect();
    assert_eq!(logins, [("vc.example", 443, "x@y", "z")]);
}

#[test]
fn insecure_in_either_place_wins() {
    let config = with("insecure-flag = false\n[Global]\ninsecure-flag = \"Yes\"").unwrap();
    assert_eq!(config.servers[0].verification, Verification::Off);
}

fn cluster(file: &str, id: Option<&str>, version: &str) -> Result<ContainerCluster, ConfigError> {
    read(file)?.identity.complete(id, version)
}

#[test]
fn the_cluster_id_is_the_one_that_the_driver_uses() {
    let id = |file: &str, generated| cluster(file, generated, "v1.34.3").map(|it| it.id);
    let unnamed = MINIMAL.replace("cluster-id = \"demo\"", "");
    assert_eq!(id(MINIMAL, None).unwrap(), "demo");
    assert_eq!(id(MINIMAL, Some("demo")).unwrap(), "demo");
    assert_eq!(id(&unnamed, Some("generated")).unwrap(), "generated");
    let error = |file: &str, generated| id(file, generated).unwrap_err().to_string();
    assert!(error(MINIMAL, Some("other")).contains("differs"));
    assert!(error(&unnamed, None).contains("no cluster-id"));

    let file = format!("{MINIMAL}[Global]\nsupervisor-id = 42\n");
    let supervisor = cluster(&file, None, "v1.30.1+vmware.wcp.1").unwrap();
    assert_eq!(supervisor.id, "vSphereSupervisorID-42");
    assert_eq!(supervisor.flavor, ClusterFlavor::Workload);
    assert_eq!(supervisor.distribution, None);
}

#[test]
fn the_distribution_is_guessed_from_the_api_servers_version() {
    for (version, name) in [
        ("v1.34.3", "VanillaK8S"),
        ("v1.31.2+rke2r1", "Rancher"),
        ("v1.30.1+vmware.1", "TanzuKubernetesCluster"),
    ] {
        let cluster = cluster(MINIMAL, None, version).unwrap();
        assert_eq!(cluster.distribution.as_deref(), Some(name));
    }
}
