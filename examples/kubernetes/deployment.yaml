apiVersion: apps/v1
kind: Deployment
metadata:
  name: edge
spec:
  replicas: 2
  selector:
    matchLabels: {app: edge}
  template:
    metadata:
      labels: {app: edge}
    spec:
      initContainers:
        # A sidecar (Kubernetes 1.29 or later). Caddy starts once its probe
        # finds the first download, because a missing database fails the load.
        - name: geoipupdate
          image: ghcr.io/maxmind/geoipupdate:v7
          restartPolicy: Always
          envFrom:
            - secretRef: {name: geoipupdate}
          env:
            - {name: GEOIPUPDATE_EDITION_IDS, value: GeoLite2-Country}
            - {name: GEOIPUPDATE_FREQUENCY, value: "24"} # hours
          startupProbe:
            exec:
              command: [test, -s, /usr/share/GeoIP/GeoLite2-Country.mmdb]
            periodSeconds: 2
            failureThreshold: 90
          volumeMounts:
            - {name: geoip, mountPath: /usr/share/GeoIP}
      containers:
        - name: caddy
          # Build examples/docker/Dockerfile and push it to your own registry.
          image: registry.example.com/caddy-guard:1
          workingDir: /srv
          ports:
            - {name: http, containerPort: 8080}
            - {name: status, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /ready, port: status}
          volumeMounts:
            - {name: caddyfile, mountPath: /etc/caddy, readOnly: true}
            # No subPath: Kubernetes never updates a file mounted with one.
            - {name: lists, mountPath: /srv/lists, readOnly: true}
            - {name: geoip, mountPath: /usr/share/GeoIP, readOnly: true}
      volumes:
        - name: caddyfile
          configMap: {name: caddyfile}
        - name: lists
          configMap: {name: guard-lists}
        - name: geoip
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: edge
spec:
  selector: {app: edge}
  ports:
    - {name: http, port: 80, targetPort: http}
