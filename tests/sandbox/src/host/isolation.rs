//! Keeping a program that listens on every interface out of other machines' reach.

use std::{
    fmt::Display,
    fs,
    net::{Ipv4Addr, TcpListener},
};

use crate::{AtPath, Result, ensure};

/// Unlike `/sys/class/net`, it follows the process into a new network namespace.
const INTERFACES: &str = "/proc/self/net/dev";

/// Loopback, and the idle devices that a loaded tunnel module puts in every namespace.
const HARMLESS: [&str; 10] = [
    "lo", "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0",
    "tunl0",
];

/// Fails unless `ports`, opened on every interface, would be free and on loopback alone.
pub(crate) fn ensure_private_ports(program: impl Display, ports: &[u16]) -> Result {
    for &port in ports {
        let table = fs::read_to_string(INTERFACES).at(INTERFACES)?;
        let outward = outward_interfaces(&table);
        ensure!(
            outward.is_empty(),
            "{program} listens on every interface, and this network namespace has {}: run the command in one that \
             has only loopback, such as the shell of `unshare --map-root-user --net sh -c 'ip link set lo up && sh'`",
            outward.join(", ")
        );
        if let Err(error) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            return Err(crate::Error::Failed(format!(
                "{program} needs port {port} ({error}): give each sandbox that runs it a network namespace of its own"
            )));
        }
    }
    Ok(())
}

fn outward_interfaces(table: &str) -> Vec<&str> {
    let names = table
        .lines()
        .filter_map(|line| Some(line.rsplit_once(':')?.0.trim()));
    names.filter(|name| !HARMLESS.contains(name)).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loopback_and_idle_tunnels_count_as_nothing_else() {
        let alone = "Inter-| Receive\n face |bytes\n    lo: 31 2\n tunl0: 0 0\n";
        assert_eq!(super::outward_interfaces(alone), [""; 0]);
        let joined = format!("{alone}  eth0:4034 12\nlower0: 0 0\n");
        assert_eq!(super::outward_interfaces(&joined), ["eth0", "lower0"]);
    }
}
