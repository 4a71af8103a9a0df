apiVersion: v2
name: fabriclens
description: Why is my job slow? Vendor-neutral answers for GPU clusters.
version: 0.1.0
appVersion: "0.1.0"
