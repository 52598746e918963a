"""The cluster key: a private key and certificate that all hosts share. They trust no other."""

import datetime
import os
import ssl

from distrl.errors import FatalError

NAME = "distrl cluster"  # The common name in every certificate.


def generate(path: str) -> None:
    """Writes a new key to `path`, readable only by its owner. Never overwrites a file."""
    # These imports are local so that processes that only read keys need not load `cryptography`.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # These dates hold whatever a host's clock says. To retire a key, replace its file.
        not_valid_before=datetime.datetime(2000, 1, 1),
        not_valid_after=datetime.datetime(9999, 12, 31),
    ).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(certificate.public_bytes(pem) + secret)
    except OSError as error:
        raise FatalError(f"Cannot write the key to {path}: {error.strerror}.") from None


def read(path: str) -> bytes:
    """Returns the certificate and the private key, in PEM format."""
    with open(path, "rb") as file:
        return file.read()


def tls_context(path: str, *, server: bool) -> ssl.SSLContext:
    """Returns a TLS 1.3 context in which both sides must prove that they hold the key at `path`.

    `server` is True for the side that accepts connections.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The key names a cluster, not a host.
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])  # gRPC refuses a peer that does not name HTTP/2.
    try:
        context.load_cert_chain(path)
        context.load_verify_locations(path)
    except ssl.SSLError:
        raise FatalError(f"--cluster_key={path} is not a key made by `distrl keygen`.") from None
    except OSError as error:
        raise FatalError(f"Cannot read --cluster_key={path}: {error.strerror}.") from None
    return context
