# Dask's configuration for TLS. Put it in ~/.config/dask/ on each machine, with a certificate that
# your authority has signed. Start the scheduler and the workers with `--protocol tls`, and give
# compiler-opt `--scheduler tls://HOST:8786`.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /etc/dask/ca.pem
      scheduler: {cert: /etc/dask/cert.pem, key: /etc/dask/key.pem}
      worker: {cert: /etc/dask/cert.pem, key: /etc/dask/key.pem}
      client: {cert: /etc/dask/cert.pem, key: /etc/dask/key.pem}
