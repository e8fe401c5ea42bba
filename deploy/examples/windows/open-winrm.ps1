<powershell>
# User data that lets Natron in: a WinRM listener on port 5986, with a certificate of the machine's own.
$ErrorActionPreference = 'Stop'
Set-Service WinRM -StartupType Automatic
Start-Service WinRM
$certificate = New-SelfSignedCertificate -DnsName $env:COMPUTERNAME -CertStoreLocation Cert:\LocalMachine\My
New-Item WSMan:\localhost\Listener -Transport HTTPS -Address * -CertificateThumbPrint $certificate.Thumbprint -Force
New-NetFirewallRule -DisplayName 'WinRM over HTTPS' -Direction Inbound -Protocol TCP -LocalPort 5986 -Action Allow
</powershell>
