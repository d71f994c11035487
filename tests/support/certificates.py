"""A self-signed certificate that serves as its own authority, for servers and clients alike."""

import subprocess

from tests.support.needs import need


class Certificate:
    """names: as openssl writes them, such as "IP:127.0.0.1". All in one folder are trusted."""

    def __init__(self, folder, names):
        stem = len(list(folder.glob("*.key")))
        self.cert, self.key = cert, key = folder / f"{stem}.crt", folder / f"{stem}.key"
        request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={stem}"
        output = ["-addext", f"subjectAltName={names}", "-out", cert, "-keyout", key]
        subprocess.run(
            [need("openssl"), *request.split(), *output], check=True, capture_output=True
        )
        with open(trusted := folder / "trusted.crt", "a") as file:
            file.write(cert.read_text())
        self.query = f"ssl_ca_certs={trusted}&ssl_certfile={cert}&ssl_keyfile={key}"
        self.arguments = ("--tls-cert-file", cert, "--tls-key-file", key)
        self.arguments += ("--tls-ca-cert-file", trusted)
