"""The cluster key: one private key and its certificate, which every host holds and alone trusts."""

import datetime
import os
import ssl

from distrl.errors import FatalError

NAME = "distrl cluster"  # In every certificate.


def generate(path: str) -> None:
    """Writes a new key that only its owner can read. Never overwrites."""
    # Here, so that the roles, which only read keys, need not load it.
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
        # Valid whatever a host's clock says. A key is retired by replacing the file.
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
    """The certificate and the private key, in PEM format."""
    with open(path, "rb") as file:
        return file.read()


def tls_context(path: str, *, server: bool) -> ssl.SSLContext:
    """TLS 1.3 in which both sides must prove that they hold the key at `path`."""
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
