use std::fs;

use volwarden_vsphere::{Error, NotSent, Options, Trust};

use crate::{Result, World, connect};

#[tokio::test]
async fn a_ca_or_a_thumbprint_in_any_spelling_connects() -> Result {
    let world = World::start().await?;
    let served = &world.simulator.endpoint;
    let trusts = [
        Trust::Authorities(fs::read(&served.ca_file)?),
        Trust::Thumbprint(served.thumbprint_sha1.parse()?),
        Trust::Thumbprint(served.thumbprint_sha256.to_lowercase().parse()?),
        Trust::Thumbprint(served.thumbprint_sha256.replace(':', "").parse()?),
        Trust::Insecure,
    ];
    for trust in trusts {
        let about = connect(&world.simulator, trust, Options::default())?
            .about()
            .await?;
        assert_eq!(about.api_version.to_string(), "9.2");
    }
    Ok(())
}

#[tokio::test]
async fn an_untrusted_server_is_sent_nothing_and_its_thumbprint_is_shown() -> Result {
    let (world, other) = tokio::try_join!(World::start(), World::start())?;
    let other = &other.simulator.endpoint;
    let trusts = [
        Trust::Thumbprint(other.thumbprint_sha256.parse()?),
        Trust::Authorities(fs::read(&other.ca_file)?),
        Trust::System,
    ];
    for trust in trusts {
        let client = connect(&world.simulator, trust, Options::default())?;
        let error = client.about().await.unwrap_err();
        assert!(
            matches!(error, Error::NotSent(NotSent::Untrusted { .. })),
            "{error:?}"
        );
        assert!(
            error
                .to_string()
                .contains(&world.simulator.endpoint.thumbprint_sha256),
            "{error}"
        );
        assert_eq!(client.health().error, Some(error));
    }
    assert_eq!(world.vcenter.counts().await?.total, 0);
    Ok(())
}

#[tokio::test]
async fn a_ca_file_without_a_certificate_is_refused_at_once() -> Result {
    let world = World::start().await?;
    let error = connect(
        &world.simulator,
        Trust::Authorities(b"not PEM".to_vec()),
        Options::default(),
    )
    .unwrap_err();
    assert!(error.to_string().contains("BEGIN CERTIFICATE"), "{error}");
    Ok(())
}
