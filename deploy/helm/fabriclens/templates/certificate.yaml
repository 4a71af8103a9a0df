{{- /* A name that the certificate lacks would show only later, in the pods' logs. Without a cluster, nothing is found. */}}
{{- if .Values.tlsSecret }}
{{- with (lookup "v1" "Secret" .Release.Namespace .Values.tlsSecret).data }}
{{- if not (get . "ca.crt") }}
{{- fail (printf "the Secret %s has no ca.crt; add the certificate of the authority that signed tls.crt" $.Values.tlsSecret) }}
{{- end }}
{{- $pem := get . "tls.crt" | b64dec | regexFind "-----BEGIN CERTIFICATE-----[^-]+" }}
{{- $certificate := trimPrefix "-----BEGIN CERTIFICATE-----" $pem | nospace | b64dec }}
{{- $domain := printf ".%s.svc" $.Release.Namespace }}
{{- range ternary (list "") (list "" "-detector") (not $.Values.server.extraReplicas) }}
{{- $name := print $.Release.Name . $domain }}
{{- $found := false }}
{{- range list $name (print "*" $domain) }}
{{- /* Helm cannot parse a certificate. In DER, a DNS name follows the byte 0x82 and its length. */}}
{{- $found = or $found (contains (printf "\x82%c%s" (len .) .) $certificate) }}
{{- end }}
{{- if not $found }}
{{- fail (printf "the certificate in the Secret %s lacks the name %s; issue it again with that name" $.Values.tlsSecret $name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
