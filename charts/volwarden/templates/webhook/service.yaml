{{- $c := dict "root" $ "component" "webhook" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "volwarden.metadata" $c | nindent 2 }}
spec:
  selector:
    {{- include "volwarden.selectorLabels" $c | nindent 4 }}
  ports:
    - {name: https, port: 8443, targetPort: https}
