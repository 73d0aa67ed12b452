import { Pencil } from "lucide-react";
import { useState } from "react";
import type { Tenant, TenantSettings } from "../../api/models";
import { useWrite } from "../../api/writes";
import { Button } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { Input } from "../../ui/Input";
import { toast } from "../../ui/Toasts";

const SETTINGS: { name: keyof TenantSettings; label: string; hint: string }[] = [
  { name: "weight", label: "Weight", hint: "Its share of the workers, against other tenants'." },
  { name: "max_concurrent", label: "Most running at once", hint: "Further jobs wait." },
  { name: "max_per_minute", label: "Most submitted in a minute", hint: "The servers refuse further jobs." },
  { name: "max_pending", label: "Most submitted and waiting", hint: "The servers refuse further jobs." },
];

export function EditButton({ tenant }: { tenant: Tenant }) {
  const [editing, setEditing] = useState(false);
  return (
    <>
      <Button icon={Pencil} aria-label={`Edit ${tenant.name}`} onClick={() => setEditing(true)}>
        Edit
      </Button>
      {editing && <Editor tenant={tenant} onClose={() => setEditing(false)} />}
    </>
  );
}

function Editor({ tenant, onClose }: { tenant: Tenant; onClose: () => void }) {
  const write = useWrite<{ name: string }>("tenants", {
    onSuccess: () => {
      toast("ok", `Saved tenant ${tenant.name}.`);
      onClose();
    },
  });

  function save(form: FormData) {
    const settings = SETTINGS.map(({ name }) => [name, form.get(name) ? Number(form.get(name)) : null] as const);
    write.mutate({ ...Object.fromEntries(settings), name: tenant.name });
  }

  const confirm = (
    <Button type="submit" primary busy={write.isPending}>
      Save
    </Button>
  );
  return (
    <Dialog title={`Tenant ${tenant.name}`} confirm={confirm} error={write.error} onSubmit={save} onClose={onClose}>
      {SETTINGS.map(({ name, label, hint }) => (
        <Input
          key={name}
          name={name}
          label={label}
          hint={hint}
          type="number"
          min={1}
          placeholder="Default"
          defaultValue={tenant[name] ?? ""}
        />
      ))}
    </Dialog>
  );
}
