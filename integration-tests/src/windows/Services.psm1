# The service commands that PowerShell lacks on Linux.
function Get-Service {
    [CmdletBinding()] param($Name)
    if (Test-Path "$env:ProgramData/$Name") { $Name } else { Write-Error "There is no service $Name." }
}

function Start-Service($Name) { sh "$env:ProgramData/$(Get-Service $Name -ErrorAction Stop)" start }

function Stop-Service($Name) { sh "$env:ProgramData/$(Get-Service $Name -ErrorAction Stop)" stop }
