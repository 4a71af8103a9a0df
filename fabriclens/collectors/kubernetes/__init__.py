"""Jobs from the pods of a Kubernetes cluster."""
