//! Certificates, and the one choice of cryptography for every TLS client.

use std::path::PathBuf;

/// Paths of PEM files. With no `ca`, the system's roots are trusted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// The contents of the files that a [`Tls`] names.
pub struct Pem {
    pub ca: Option<Vec<u8>>,
    /// The client's certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// Reads the files, and readies rustls. An error names the one that could not be read.
    pub fn read(&self) -> std::io::Result<Pem> {
        choose_provider();
        let read = |path: &Option<PathBuf>| {
            let contents = path.as_ref().map(|path| {
                std::fs::read(path).map_err(|error| {
                    std::io::Error::new(error.kind(), format!("{}: {error}", path.display()))
                })
            });
            contents.transpose()
        };
        Ok(Pem { ca: read(&self.ca)?, identity: read(&self.cert)?.zip(read(&self.key)?) })
    }
}

/// rustls panics when a build holds two providers and none was chosen, and any dependency can bring
/// in the second. A choice that the program has already made stands.
fn choose_provider() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}
