apiVersion: v2
name: natron
description: Creates cloud machines, makes them Salt minions and destroys them
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
