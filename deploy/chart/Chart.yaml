apiVersion: v2
name: givdist
description: A Dask cluster for givdist, closed to all but the holders of its certificate
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.31.0-0"
